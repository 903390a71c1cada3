"""Which trials wait and which run, and whose turn is next under a limit or while a sweep drains."""

import time
from collections import Counter, deque
from collections.abc import Mapping

from orchestrator.progress.labels import method_label
from orchestrator.results.records import TrialInfo


class AttemptQueue:
    def __init__(self, trials: Mapping[str, TrialInfo], limit: int | None) -> None:
        self._trials, self._limit = trials, limit
        self.waiting: deque[str] = deque()
        self.handed_out: set[str] = set()
        """The trials with an attempt that runs, or that waits for a worker."""
        self.running: dict[str, float] = {}
        """The time at which each running attempt started."""
        self.draining = False
        self._begun: set[str] = set()

    def next_in_turn(self) -> str | None:
        """Return the trial that may start now. Under a limit, each method gets a turn first."""
        if self.draining or not self.waiting:
            return None
        if not self._limit:
            return self.waiting[0]
        if len(self._begun) >= self._limit:  # only another attempt at one of these may start
            return next((trial_id for trial_id in self.waiting if trial_id in self._begun), None)
        turns = Counter(map(self._method_of, self._begun))
        return min(self.waiting, key=lambda trial_id: turns[self._method_of(trial_id)])

    def _method_of(self, trial_id: str) -> tuple[str, str]:
        return self._trials[trial_id].testbed, method_label(self._trials[trial_id])

    @property
    def has_work(self) -> bool:
        """Whether an attempt runs or may start. If not, the command ends."""
        return bool(self.handed_out or self.next_in_turn())

    def hand_out(self, trial_id: str) -> None:
        self.waiting.remove(trial_id)
        self.handed_out.add(trial_id)
        self._begun.add(trial_id)

    def start(self, trial_id: str) -> None:
        if trial_id in self.handed_out:
            self.running[trial_id] = time.monotonic()

    def end(self, trial_id: str) -> None:
        """Take a trial out of the queue. One that is cancelled may not have had its turn."""
        if trial_id not in self.handed_out and trial_id in self.waiting:
            self.waiting.remove(trial_id)
        self.handed_out.discard(trial_id)
        self.running.pop(trial_id, None)

    def drain(self) -> None:
        """Let the running attempts end, and start no others."""
        self.draining = True
        self.handed_out &= self.running.keys()

    def seconds_running(self, trial_id: str) -> float:
        return time.monotonic() - self.running[trial_id] if trial_id in self.running else 0
