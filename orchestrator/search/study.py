"""The search for one entry of `methods` on one testbed.

Configuration n starts once the first n - parallel + 1 have ended, and learns from exactly those.
What runs therefore depends on neither the cluster's size, nor timing, nor interruptions.
"""

import itertools
import zlib
from dataclasses import dataclass
from typing import Protocol

from lacuna.common.errors import InputError, Source
from lacuna.common.files import hash_json
from orchestrator.config.pruner import Pruner
from orchestrator.config.spaces import Point
from orchestrator.config.spec import TrialSpec
from orchestrator.planning.study_config import StudyConfig
from orchestrator.results.pareto import Goal
from orchestrator.results.records import Report, RunManifest, TrialInfo, TrialResult
from orchestrator.results.tables import results_table
from orchestrator.search.samplers import OptunaSampler, RandomSampler


class TrialQueue(Protocol):
    """The scheduler as a study sees it: it takes trials, and tells how they ended."""

    manifest: RunManifest

    def submit(
        self, spec: TrialSpec, info: TrialInfo, pruner: Pruner | None = None
    ) -> TrialInfo: ...

    def result(self, trial_id: str) -> TrialResult | None: ...

    def reports(self, trial_id: str) -> list[Report]: ...


@dataclass(frozen=True)
class _Configuration:
    point: Point
    trials: list[TrialInfo]


class Study:
    def __init__(self, config: StudyConfig, queue: TrialQueue, smaller: "Study | None") -> None:
        """`smaller` is the study on the next smaller model, whose front is tried first."""
        self._config, self._queue, self._smaller = config, queue, smaller
        manifest, search = queue.manifest, config.search
        self._goal = goal = Goal.of_run(manifest)
        self._budget = config.budget
        self._tried: list[_Configuration] = []
        self._seen: set[str] = set()
        self._ended = self._told = 0
        self._grid = config.space.grid()
        self._warm: list[Point] | None = None if smaller else []
        self._confirmed = not config.validation
        tpe, space = search.kind == "optuna", config.space
        self._sampler = OptunaSampler(space, goal) if tpe else RandomSampler(space)
        signs = {k: 0 if goal.metrics.get(k) == "chance" else goal.sign(k) for k in goal.objectives}
        pruner = Pruner(rule=search.early_stop, signs=signs) if search.early_stop else None
        self._pruners = [pruner] * len(config.seeds)
        first = config.specs(config.space.corners()[0], validation=config.validation)
        self._name = zlib.crc32(f"{first[0].method.name} {first[0].testbed_hash}".encode())
        asked = [[spec.key for spec in first], repr(space.axes)]
        judged = [signs, goal.require, manifest.scoring, smaller and smaller.key]
        self.key: str = hash_json([*asked, search.model_dump(exclude={"samples"}), judged])[:16]
        """A hash of all that decides the proposals, under which run.json stores them."""

    @property
    def unasked(self) -> int:
        """The number of trials of the budget that are yet to be submitted."""
        return (self._budget - len(self._tried)) * len(self._config.seeds)

    def advance(self, proposed: list[Point]) -> None:
        """Submit every trial that can start now, and append the new points to `proposed`."""
        search = self._config.search
        if self._warm is None:
            if not self._smaller or not self._smaller.has_tuned():
                return
            self._warm = self._smaller.front()[: (self._budget + 1) // 2]
        while (number := len(self._tried)) < self._budget:
            needed = number - search.parallel + 1 if search.adaptive else 0
            if not self._have_ended(needed):
                return
            self._tell_sampler(needed)
            if (point := self._propose(number, proposed[number : number + 1])) is None:
                self._budget = number  # the space holds nothing new
                break
            if search.sampled:
                proposed[number : number + 1] = [point]
            self._submit(point)
        if not self._confirmed and self.has_tuned():
            self._confirmed = True
            for point in self.front():
                for spec in self._config.specs(point, validation=False):
                    self._queue.submit(spec, self._config.info(spec))

    def has_tuned(self) -> bool:
        return not self.unasked and self._have_ended(len(self._tried))

    def front(self) -> list[Point]:
        """Return the Pareto front of the points that the study has tuned on."""
        tried = (trial for configuration in self._tried for trial in configuration.trials)
        trials = [trial.model_copy(update={"validation": False}) for trial in tried]
        records = {e.trial_id: r for e in trials if (r := self._queue.result(e.trial_id))}
        results = results_table(self._queue.manifest.model_copy(update={"trials": trials}), records)
        best = set(results.loc[results["on_front"], "trial_id"])
        return [tried.point for tried in self._tried if tried.trials[0].trial_id in best]

    def _have_ended(self, count: int) -> bool:
        while self._ended < count and all(
            self._queue.result(trial.trial_id) for trial in self._tried[self._ended].trials
        ):
            self._ended += 1
        return self._ended >= count

    def _tell_sampler(self, count: int) -> None:
        for tried in self._tried[self._told : max(0, count)]:
            self._told += 1
            ids = [trial.trial_id for trial in tried.trials]
            lasts = [record.last for trial_id in ids if (record := self._queue.result(trial_id))]
            if all(last.status != "failed" for last in lasts):  # a failure is uninformative
                self._sampler.tell(tried.point, [last.values for last in lasts])
            if self._config.search.early_stop and all(map(self._goal.met_by, lasts)):
                self._pruners = [
                    pruner and pruner.with_rival(self._queue.reports(trial_id))
                    for pruner, trial_id in zip(self._pruners, ids, strict=True)
                ]

    def _propose(self, number: int, stored: list[Point]) -> Point | None:
        config = self._config
        points = self._grid
        if config.search.sampled:
            seed = [config.search.seed, self._name, number]
            warm = (self._warm or [])[number : number + 1]
            points = itertools.chain(stored, warm, self._sampler.proposals(seed))
        for point in points:
            try:
                spec = config.specs(point, validation=config.validation)[0]
                if spec.key not in self._seen:
                    if config.search.sampled:  # the planner has checked every point of a grid
                        config.testbed.check(Source(), config.space.key, *config.space.at(point))
                    return point
            except InputError:  # values that are each valid, but not together
                continue
        return None

    def _submit(self, point: Point) -> None:
        specs = self._config.specs(point, validation=self._config.validation)
        self._seen.add(specs[0].key)
        trials = zip(specs, map(self._config.info, specs), self._pruners, strict=True)
        self._tried.append(_Configuration(point, [self._queue.submit(*trial) for trial in trials]))
