"""Stands between the running trials and the user: shows and logs them, and obeys requests."""

import time
from collections.abc import Callable, Sequence

from orchestrator.progress.console import print_note
from orchestrator.progress.live import Monitor
from orchestrator.results.records import CANCELLED, Report, TrialInfo
from orchestrator.scheduling.scheduler import TrialScheduler
from orchestrator.scheduling.time_left import time_left
from orchestrator.storage.activity import DRAIN, Announcer, RunningTrial
from orchestrator.storage.trial_logs import TrialLogs

Listener = Callable[[TrialInfo, Report], None]


class Supervisor:
    """Whatever runs the attempts reports to this, and calls `attend` about every second."""

    def __init__(
        self,
        scheduler: TrialScheduler,
        announcer: Announcer,
        monitor: Monitor,
        logs: TrialLogs,
        listeners: Sequence[Listener],
    ) -> None:
        self.scheduler, self.logs = scheduler, logs
        self._announcer, self._monitor, self._listeners = announcer, monitor, listeners
        self._estimate_due = 0.0

    def receive(self, trial_id: str, report: Report) -> None:
        scheduler = self.scheduler
        if report.trace and report.cause != "input":  # bad input may quote a secret
            self.logs.append(trial_id, report.trace)
        shown = scheduler.receive(trial_id, report)
        if report.status:
            self.logs.publish(trial_id)
        self._estimate()
        self._monitor.show(trial_id, shown)
        for listener in self._listeners:
            listener(scheduler.trials[trial_id], shown)

    def attend(self) -> None:
        """Carry out `lacuna cancel` and `lacuna drain`, and say what runs for `lacuna status`."""
        scheduler, announcer = self.scheduler, self._announcer
        if DRAIN in announcer.requests and not scheduler.queue.draining:
            print_note(
                f"draining: no more trials start, and {len(scheduler.queue.running)} still run"
            )
            scheduler.queue.drain()
        for trial_id in sorted(announcer.requests & scheduler.pending.keys()):
            self.receive(trial_id, Report(status="failed", error=CANCELLED))
        self._estimate()
        announcer.activity.running = list(map(self._described, scheduler.queue.running))
        announcer.activity.draining = scheduler.queue.draining
        announcer.activity.time_left = scheduler.manifest.time_left

    def _described(self, trial_id: str) -> RunningTrial:
        testbed, method = self._monitor.names(trial_id)
        latest = (self.scheduler.pending[trial_id].reports or [Report()])[-1]
        progress = latest.model_dump(include={"step", "steps"})
        progress["seconds"] = round(self.scheduler.queue.seconds_running(trial_id), 1)
        return RunningTrial(trial_id=trial_id, testbed=testbed, method=method, **progress)

    def _estimate(self) -> None:
        """Estimate the time left. The next one is delayed, so that this takes 1% of the time."""
        if (started := time.monotonic()) > self._estimate_due:
            self.scheduler.manifest.time_left = time_left(self.scheduler)
            self._estimate_due = started + 100 * (time.monotonic() - started)
