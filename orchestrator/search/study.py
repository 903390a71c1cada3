"""The search for one entry of `methods` on one testbed.

Configuration n starts once the first n - parallel + 1 have ended, and learns from exactly those.
What runs therefore depends on neither the cluster's size, nor timing, nor interruptions.
"""

import itertools
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from lacuna.common.errors import InputError
from lacuna.common.files import hash_json
from orchestrator.config.pruner import Pruner
from orchestrator.config.search import Search
from orchestrator.config.spaces import Point, Space
from orchestrator.config.spec import TrialSpec
from orchestrator.planning.sweep_testbed import SweepTestbed
from orchestrator.results.pareto import Goal
from orchestrator.results.records import Report, RunManifest, TrialInfo, TrialResult
from orchestrator.results.tables import results_table
from orchestrator.search.samplers import OptunaSampler, RandomSampler


class TrialQueue(Protocol):
    """Where a study asks for trials, and hears how they ended."""

    manifest: RunManifest

    def ask(self, spec: TrialSpec, entry: TrialInfo) -> None: ...

    def outcome(self, trial_id: str) -> TrialResult | None: ...

    def stream(self, trial_id: str) -> list[Report]: ...


@dataclass(frozen=True)
class StudyConfig:
    """What a study is to search."""

    bed: SweepTestbed
    space: Space
    search: Search
    seeds: Sequence[int]
    validation: bool
    """Whether it tunes on the validation split, and then runs its front on the other people."""
    mask_tuned: bool

    @property
    def budget(self) -> int:
        return int(min(self.search.samples or self.space.size, self.space.size))

    def specs(self, point: Point, *, validation: bool) -> list[TrialSpec]:
        return [self.bed.spec(*self.space.at(point), seed, validation) for seed in self.seeds]


@dataclass(frozen=True)
class _Configuration:
    point: Point
    entries: list[TrialInfo]


class Study:
    def __init__(self, brief: StudyConfig, queue: TrialQueue, smaller: "Study | None") -> None:
        """`smaller` is the study whose front this one starts from."""
        self._config, self._queue, self._smaller = brief, queue, smaller
        manifest, search = queue.manifest, brief.search
        self._goal = goal = Goal(manifest.metrics, manifest.objectives, manifest.require)
        self._budget = brief.budget
        self._tried: list[_Configuration] = []
        self._seen: set[str] = set()
        self._ended = self._learnt = 0
        self._grid = brief.space.grid()
        self._warm: list[Point] | None = None if smaller else []
        self._confirmed = not brief.validation
        self._sampler = (
            OptunaSampler(brief.space, goal)
            if search.kind == "optuna"
            else RandomSampler(brief.space)
        )
        signs = {name: goal.sign(name) for name in goal.objectives}
        stopper = Pruner(rule=search.early_stop, signs=signs) if search.early_stop else None
        self._stoppers = [stopper] * len(brief.seeds)
        first = brief.specs(brief.space.corners()[0], validation=brief.validation)
        self._name = zlib.crc32(f"{first[0].method.name} {first[0].testbed_hash}".encode())
        self.key: str = hash_json(
            [
                [each.trial_id for each in first],
                repr(brief.space.axes),
                search.model_dump(exclude={"samples"}),
                [signs, goal.require, manifest.scoring, smaller and smaller.key],
            ]
        )[:16]
        """Stands for all that decides its proposals."""

    @property
    def unasked(self) -> int:
        """Trials of the budget that it has yet to ask for."""
        return (self._budget - len(self._tried)) * len(self._config.seeds)

    def advance(self, proposed: list[Point]) -> None:
        """Ask for every trial that can start now. `proposed` holds its points so far, and grows."""
        search = self._config.search
        if self._warm is None:
            if not self._smaller or not self._smaller.has_tuned():
                return
            self._warm = self._smaller.front()[: (self._budget + 1) // 2]
        while (number := len(self._tried)) < self._budget:
            needed = number - search.parallel + 1 if search.adaptive else 0
            if not self._have_ended(needed):
                return
            self._learn(needed)
            if not search.sampled:
                self._try(next(self._grid))
            elif (point := self._propose(number, proposed[number : number + 1])) is None:
                self._budget = number  # the space holds nothing new
            else:
                proposed[number : number + 1] = [point]
                self._try(point)
        if not self._confirmed and self.has_tuned():
            self._confirmed = True
            for point in self.front():
                for spec in self._config.specs(point, validation=False):
                    self._queue.ask(spec, self._config.bed.entry(spec, self._config.mask_tuned))

    def has_tuned(self) -> bool:
        return not self.unasked and self._have_ended(len(self._tried))

    def front(self) -> list[Point]:
        """Of the configurations that it has tuned on."""
        entries = [
            e.model_copy(update={"validation": False}) for c in self._tried for e in c.entries
        ]
        records = {e.trial_id: r for e in entries if (r := self._queue.outcome(e.trial_id))}
        results = results_table(
            self._queue.manifest.model_copy(update={"trials": entries}), records
        )
        best = set(results.loc[results["on_front"], "trial_id"])
        return [each.point for each in self._tried if each.entries[0].trial_id in best]

    def _have_ended(self, count: int) -> bool:
        while self._ended < count and all(
            self._queue.outcome(each.trial_id) for each in self._tried[self._ended].entries
        ):
            self._ended += 1
        return self._ended >= count

    def _learn(self, count: int) -> None:
        for tried in self._tried[self._learnt : max(0, count)]:
            self._learnt += 1
            ids = [each.trial_id for each in tried.entries]
            lasts = [record.last for each in ids if (record := self._queue.outcome(each))]
            if all(each.status != "failed" for each in lasts):  # which says nothing of the point
                self._sampler.learn(tried.point, [each.values for each in lasts])
            if self._config.search.early_stop and all(map(self._goal.met_by, lasts)):
                self._stoppers = [
                    stopper and stopper.with_rival(self._queue.stream(each))
                    for stopper, each in zip(self._stoppers, ids, strict=True)
                ]

    def _propose(self, number: int, stored: list[Point]) -> Point | None:
        brief = self._config
        seed = [brief.search.seed, self._name, number]
        warm = (self._warm or [])[number : number + 1]
        for point in itertools.chain(stored, warm, self._sampler.proposals(seed)):
            try:
                spec = brief.specs(point, validation=brief.validation)[0]
                if spec.trial_id not in self._seen:
                    brief.bed.check(brief.space.key, spec.method, spec.localizer)
                    return point
            except InputError:  # values that are each valid, but not together
                continue
        return None

    def _try(self, point: Point) -> None:
        brief, entries = self._config, []
        specs = brief.specs(point, validation=brief.validation)
        self._seen.add(specs[0].trial_id)
        for spec, stopper in zip(specs, self._stoppers, strict=True):
            entries.append(brief.bed.entry(spec, brief.mask_tuned))
            self._queue.ask(spec.model_copy(update={"stopper": stopper}), entries[-1])
        self._tried.append(_Configuration(point, entries))
