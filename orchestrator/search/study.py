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
from orchestrator.config.pruner import Stopper
from orchestrator.config.search import Search
from orchestrator.config.spaces import Point, Space
from orchestrator.config.spec import TrialSpec
from orchestrator.planning.sweep_testbed import Bed
from orchestrator.results.pareto import Goal
from orchestrator.results.records import Entry, Index, Record, Report
from orchestrator.results.tables import results_table
from orchestrator.search.samplers import Optuna, Random


class Desk(Protocol):
    """Where a study asks for trials, and hears how they ended."""

    index: Index

    def ask(self, spec: TrialSpec, entry: Entry) -> None: ...

    def outcome(self, trial_id: str) -> Record | None: ...

    def stream(self, trial_id: str) -> list[Report]: ...


@dataclass(frozen=True)
class Brief:
    """What a study is to search."""

    bed: Bed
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
    entries: list[Entry]


class Study:
    def __init__(self, brief: Brief, desk: Desk, smaller: "Study | None") -> None:
        """`smaller` is the study whose front this one starts from."""
        self._brief, self._desk, self._smaller = brief, desk, smaller
        index, search = desk.index, brief.search
        self._goal = goal = Goal(index.metrics, index.objectives, index.require)
        self._budget = brief.budget
        self._tried: list[_Configuration] = []
        self._seen: set[str] = set()
        self._ended = self._learnt = 0
        self._grid = brief.space.grid()
        self._warm: list[Point] | None = None if smaller else []
        self._confirmed = not brief.validation
        self._proposer = (
            Optuna(brief.space, goal) if search.kind == "optuna" else Random(brief.space)
        )
        signs = {name: goal.sign(name) for name in goal.objectives}
        stopper = Stopper(rule=search.early_stop, signs=signs) if search.early_stop else None
        self._stoppers = [stopper] * len(brief.seeds)
        first = brief.specs(brief.space.corners()[0], validation=brief.validation)
        self._name = zlib.crc32(f"{first[0].method.name} {first[0].testbed_hash}".encode())
        self.key: str = hash_json(
            [
                [each.trial_id for each in first],
                repr(brief.space.axes),
                search.model_dump(exclude={"samples"}),
                [signs, goal.require, index.scoring, smaller and smaller.key],
            ]
        )[:16]
        """Stands for all that decides its proposals."""

    @property
    def unasked(self) -> int:
        """Trials of the budget that it has yet to ask for."""
        return (self._budget - len(self._tried)) * len(self._brief.seeds)

    def advance(self, proposed: list[Point]) -> None:
        """Ask for every trial that can start now. `proposed` holds its points so far, and grows."""
        search = self._brief.search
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
                for spec in self._brief.specs(point, validation=False):
                    self._desk.ask(spec, self._brief.bed.entry(spec, self._brief.mask_tuned))

    def has_tuned(self) -> bool:
        return not self.unasked and self._have_ended(len(self._tried))

    def front(self) -> list[Point]:
        """Of the configurations that it has tuned on."""
        entries = [
            e.model_copy(update={"validation": False}) for c in self._tried for e in c.entries
        ]
        records = {e.trial_id: r for e in entries if (r := self._desk.outcome(e.trial_id))}
        results = results_table(self._desk.index.model_copy(update={"trials": entries}), records)
        best = set(results.loc[results["on_front"], "trial_id"])
        return [each.point for each in self._tried if each.entries[0].trial_id in best]

    def _have_ended(self, count: int) -> bool:
        while self._ended < count and all(
            self._desk.outcome(each.trial_id) for each in self._tried[self._ended].entries
        ):
            self._ended += 1
        return self._ended >= count

    def _learn(self, count: int) -> None:
        for tried in self._tried[self._learnt : max(0, count)]:
            self._learnt += 1
            ids = [each.trial_id for each in tried.entries]
            lasts = [record.last for each in ids if (record := self._desk.outcome(each))]
            if all(each.status != "failed" for each in lasts):  # which says nothing of the point
                self._proposer.learn(tried.point, [each.values for each in lasts])
            if self._brief.search.early_stop and all(map(self._goal.met_by, lasts)):
                self._stoppers = [
                    stopper and stopper.with_rival(self._desk.stream(each))
                    for stopper, each in zip(self._stoppers, ids, strict=True)
                ]

    def _propose(self, number: int, stored: list[Point]) -> Point | None:
        brief = self._brief
        seed = [brief.search.seed, self._name, number]
        warm = (self._warm or [])[number : number + 1]
        for point in itertools.chain(stored, warm, self._proposer.proposals(seed)):
            try:
                spec = brief.specs(point, validation=brief.validation)[0]
                if spec.trial_id not in self._seen:
                    brief.bed.check(brief.space.key, spec.method, spec.localizer)
                    return point
            except InputError:  # values that are each valid, but not together
                continue
        return None

    def _try(self, point: Point) -> None:
        brief, entries = self._brief, []
        specs = brief.specs(point, validation=brief.validation)
        self._seen.add(specs[0].trial_id)
        for spec, stopper in zip(specs, self._stoppers, strict=True):
            entries.append(brief.bed.entry(spec, brief.mask_tuned))
            self._desk.ask(spec.model_copy(update={"stopper": stopper}), entries[-1])
        self._tried.append(_Configuration(point, entries))
