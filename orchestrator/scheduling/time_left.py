"""Estimates how long the rest of a sweep will take, from the time that its trials have taken."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from statistics import fmean

from orchestrator.results.records import TimeLeft, TrialInfo
from orchestrator.scheduling.scheduler import TrialScheduler

_Kind = tuple[object, ...]


class _Durations:
    """Takes a trial to last as long as the most similar trials did, on average."""

    def __init__(self, scheduler: TrialScheduler) -> None:
        seconds: dict[_Kind, list[float]] = defaultdict(list)
        for trial_id, taken in self._measured(scheduler):
            trial = scheduler.trials[trial_id]
            for kind in self._kinds(trial):
                seconds[kind].append(taken / trial.n_params)
        self._for_each_weight = {kind: fmean(own) for kind, own in seconds.items()}

    @staticmethod
    def _measured(scheduler: TrialScheduler) -> Iterator[tuple[str, float]]:
        """Yield the time of each trial that has ended, or else that of the trainings so far."""
        lasts = {trial_id: result.last for trial_id, result in scheduler.results.items()}
        ended = {i: r.seconds for i, r in lasts.items() if r.seconds and r.status != "failed"}
        if ended:
            yield from ended.items()
            return
        for trial_id in scheduler.queue.running:
            for last in scheduler.pending[trial_id].reports[-1:]:
                if last.step and last.steps and last.seconds:
                    yield trial_id, last.seconds * last.steps / last.step

    @staticmethod
    def _kinds(trial: TrialInfo) -> list[_Kind]:
        """Return the groups that a trial belongs to, from the narrowest."""
        testbed, method, tuning = trial.testbed, (trial.method, trial.localizer), trial.tuning
        alike: list[_Kind] = [(testbed, method, tuning, trial.params), (testbed, method, tuning)]
        return [*alike, (testbed, tuning), (testbed,), ()]

    def of(self, trial: TrialInfo) -> float | None:
        known = (self._for_each_weight.get(kind) for kind in self._kinds(trial))
        return next((each * trial.n_params for each in known if each), None)


def time_left(scheduler: TrialScheduler) -> TimeLeft | None:
    """Return the wall time until the sweep ends, or None while nothing can be said of it."""
    durations, complete = _Durations(scheduler), True
    work: dict[str, float] = defaultdict(float)
    counts: Counter[str] = Counter()
    for trial, count, least in scheduler.work_left():
        each = durations.of(trial)
        spent = scheduler.queue.seconds_running(trial.trial_id)
        # A trial that is overdue is taken to be nine tenths done.
        work[trial.testbed] += max(count * (each or 0) - spent, spent / 9, least)
        counts[trial.testbed] += count
        complete &= each is not None
    if not complete and not scheduler.has_budget_of_time:
        return None
    at_once = {name: max(1, min(scheduler.at_once[name], counts[name])) for name in work}
    return TimeLeft(seconds=sum(work[name] / at_once[name] for name in work), complete=complete)
