"""The search for one entry of `methods` on one testbed.

Configuration n starts once the first n - parallel + 1 have ended, and learns from exactly those.
What runs therefore depends on neither the cluster's size, nor the order in which trials end, nor
interruptions. A budget of time is counted from the stored trials' own seconds, for the same reason.
"""

import itertools
import json
import math
import statistics
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

import pandas as pd

from lacuna.common.errors import InputError, Source
from lacuna.common.files import hash_json
from orchestrator.config.pruner import Pruner
from orchestrator.config.spaces import Point
from orchestrator.config.spec import TrialSpec
from orchestrator.planning.study_config import StudyConfig
from orchestrator.results.pareto import Goal, configurations
from orchestrator.results.ranking import front_first
from orchestrator.results.records import Report, RunManifest, TrialInfo, TrialResult
from orchestrator.results.tables import results_table
from orchestrator.search.samplers import OptunaSampler, RandomSampler

_MOST_FAILURES = 8
"""A search with a budget of time ends after so many failed trials in a row, which take no time."""


class TrialQueue(Protocol):
    """The scheduler as a study sees it: it takes trials, and tells how they ended."""

    manifest: RunManifest

    def submit(
        self, spec: TrialSpec, info: TrialInfo, pruner: Pruner | None = None
    ) -> TrialInfo: ...

    def id_of(self, spec: TrialSpec) -> str: ...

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
        self._finals: list[_Configuration] | None = None
        """The configurations that run for the report, once the search has chosen them."""
        self._runners_up: list[_Configuration] = []
        tpe, space = search.kind == "optuna", config.space
        self._sampler = OptunaSampler(space, goal) if tpe else RandomSampler(space)
        signs = {k: 0 if goal.metrics.get(k) == "chance" else goal.sign(k) for k in goal.objectives}
        pruner = Pruner(rule=search.early_stop, signs=signs) if search.early_stop else None
        self._pruners = [pruner] * len(config.tuning_seeds)
        first = config.specs(config.space.corners()[0])
        self.example = config.info(first[0]).model_copy(update={"trial_id": "", "params": "{}"})
        """Stands for the trials whose settings are not known yet."""
        self._name = zlib.crc32(f"{first[0].method.name} {first[0].testbed_hash}".encode())
        asked = [[spec.key for spec in first], repr(space.axes), space.starts]
        judged = [signs, goal.require, smaller and smaller.key]
        rules = search.model_dump(exclude={"samples", "minutes", "confirm"})
        self.key: str = f"{search.seed}-{hash_json([*asked, rules, judged])[:16]}"
        """The seed, and a hash of all else that decides the proposals. run.json has them by it."""

    def points_among(self, earlier: RunManifest) -> list[Point]:
        """Return the points of an earlier command's trials that lie in this study's space.

        A search begins with them, and so keeps what it has learnt when its ranges or its goal
        change. Under another `seed` it is meant to be another search.
        """
        config, seeds = self._config, {key.rpartition("-")[0] for key in earlier.searches} - {""}
        if not config.search.sampled or (seeds and str(config.search.seed) not in seeds):
            return []
        points = {}
        for trial in (trial for trial in earlier.trials if trial.name == config.space.name):
            if (point := config.space.find(json.loads(trial.params))) is not None:
                with suppress(InputError):
                    if self._queue.id_of(config.specs(point)[0]) == trial.trial_id:
                        points[trial.trial_id] = point
        return list(points.values())

    @property
    def unasked(self) -> int:
        """The number of trials of the budget that are yet to be submitted, as far as is known."""
        left, minutes = self._budget - len(self._tried), self._config.search.minutes
        if minutes:
            each = self._seconds(self._ended) / max(1, self._ended)
            left = min(
                left, max(1, math.ceil(60 * minutes / each) - len(self._tried)) if each else 1
            )
        return left * len(self._config.tuning_seeds)

    def foreseen(self, proposed: list[Point]) -> Iterator[TrialSpec]:
        """Yield the trials that are yet to be submitted, of the points that are known already."""
        config = self._config
        points = proposed if config.search.sampled else config.space.grid()
        for point in itertools.islice(points, len(self._tried), self._budget):
            with suppress(InputError):
                yield from config.specs(point)

    @property
    def finals_to_come(self) -> int:
        """The number of trials that will run for the report once the search has chosen them."""
        config, confirm = self._config, self._config.search.confirm
        if not config.has_finals or self._finals is not None:
            return 0
        return min(self._budget, confirm.best if confirm else 1) * len(config.seeds)

    @property
    def seconds_unspent(self) -> float:
        """The budget of time, as long as no trial tells how many trials that makes."""
        search = self._config.search
        return 0 if search.samples or self._ended else 60 * (search.minutes or 0)

    def advance(self, proposed: list[Point]) -> None:
        """Submit every trial that can start now, and append the new points to `proposed`."""
        if self._warm is None:
            if not self._smaller or not self._smaller.has_tuned():
                return
            self._warm = self._smaller.front()[: (self._budget + 1) // 2]
        while (number := len(self._tried)) < self._budget:
            if not self._have_ended(needed := self._needed(number)):
                return
            self._tell_sampler(needed)
            stored = proposed[number : number + 1]
            if self._is_spent(needed) or (point := self._propose(number, stored)) is None:
                self._budget = number
                break
            if self._config.search.sampled:
                proposed[number : number + 1] = [point]
            self._submit(point)
        if self._config.has_finals and self.has_tuned():
            self._advance_finals()

    def _needed(self, number: int) -> int:
        """Return how many configurations must have ended before this one may start."""
        search = self._config.search
        needed = max(self._told, number - search.parallel + 1) if search.adaptive else 0
        if search.minutes and number:
            # One starts beside others only if those are expected to leave some of the budget.
            needed = max(1, needed)
            while needed < number and self._have_ended(needed):
                if self._seconds(needed) * number / needed < 60 * search.minutes:
                    break
                needed += 1
        return needed

    def _is_spent(self, ended: int) -> bool:
        if not (minutes := self._config.search.minutes):
            return False
        latest = [last for tried in self._tried[:ended] for last in self._lasts(tried)]
        failed = [last.status == "failed" for last in latest[-_MOST_FAILURES:]]
        return self._seconds(ended) >= 60 * minutes or sum(failed) == _MOST_FAILURES

    def _seconds(self, count: int) -> float:
        return sum(
            last.seconds or 0 for tried in self._tried[:count] for last in self._lasts(tried)
        )

    def _lasts(self, configuration: _Configuration) -> list[Report]:
        """Return the last report of each of a configuration's trials that has ended."""
        records = (self._queue.result(trial.trial_id) for trial in configuration.trials)
        return [record.last for record in records if record]

    def _advance_finals(self) -> None:
        """Run the best settings for the report, and a runner-up while none of them is feasible."""
        if self._finals is None:
            standings, confirm = self._standings(), self._config.search.confirm
            worthy = standings["feasible" if confirm else "on_front"].astype(bool)
            if confirm and "forgetting" in standings:  # doing nothing is always feasible
                worthy &= standings["forgetting"] != 0
            # Without such a configuration, the one that came nearest is still shown.
            ranking = list((standings[worthy] if worthy.any() else standings[:1])["configuration"])
            count = confirm.best if confirm else len(ranking)
            self._finals = [self._submit_final(tried) for tried in ranking[:count]]
            self._runners_up = ranking[count : 2 * count]
        while self._runners_up and all(map(self._is_infeasible, self._finals)):
            self._finals.append(self._submit_final(self._runners_up.pop(0)))

    def _is_infeasible(self, final: _Configuration) -> bool:
        lasts = self._lasts(final)
        return len(lasts) == len(final.trials) and not all(map(self._goal.met_by, lasts))

    def _submit_final(self, tried: _Configuration) -> _Configuration:
        """Submit a point's reported trials, with the scale that was chosen on other people."""
        config, chosen = self._config, [last.scale for last in self._lasts(tried) if last.scale]
        scale = statistics.median_low(chosen) if chosen and config.validation else None
        specs = config.final_specs(tried.point, scale)
        return _Configuration(tried.point, [self._queue.submit(s, config.info(s)) for s in specs])

    def has_tuned(self) -> bool:
        return len(self._tried) == self._budget and self._have_ended(len(self._tried))

    def front(self) -> list[Point]:
        """Return the Pareto front of the points that the study has tuned on."""
        standings = self._standings().sort_index()
        return [tried.point for tried in standings.loc[standings["on_front"], "configuration"]]

    def _standings(self) -> pd.DataFrame:
        """Return the figures of each `configuration` that got to its end, from the best."""
        tried = (trial for configuration in self._tried for trial in configuration.trials)
        trials = [trial.model_copy(update={"tuning": False}) for trial in tried]
        records = {e.trial_id: r for e in trials if (r := self._queue.result(e.trial_id))}
        results = results_table(self._queue.manifest.model_copy(update={"trials": trials}), records)
        table = front_first(configurations(results, self._goal), self._goal)
        by_id = {each.trials[0].trial_id: each for each in self._tried}
        table["configuration"] = [by_id[ids.split()[0]] for ids in table["trial_ids"]]
        return table[table["status"] == "done"]

    def _have_ended(self, count: int) -> bool:
        while self._ended < count and all(
            self._queue.result(trial.trial_id) for trial in self._tried[self._ended].trials
        ):
            self._ended += 1
        return self._ended >= count

    def _tell_sampler(self, count: int) -> None:
        for tried in self._tried[self._told : count]:
            self._told += 1
            lasts = self._lasts(tried)
            if all(last.status != "failed" for last in lasts):  # a failure is uninformative
                self._sampler.tell(tried.point, [last.values for last in lasts])
            if self._config.search.early_stop and all(map(self._goal.met_by, lasts)):
                self._pruners = [
                    pruner and pruner.with_rival(self._queue.reports(trial.trial_id))
                    for pruner, trial in zip(self._pruners, tried.trials, strict=True)
                ]

    def _propose(self, number: int, stored: list[Point]) -> Point | None:
        """Return the next new point, or None if the space holds no more."""
        config = self._config
        points = self._grid
        if config.search.sampled:
            drawn = self._sampler.proposals([config.search.seed, self._name, number])
            points = itertools.chain(stored, self._warm or [], config.space.starts, drawn)
        for point in points:
            try:
                if config.specs(point)[0].key not in self._seen:
                    if config.search.sampled:  # the planner has checked every point of a grid
                        config.testbed.check(Source(), config.space.key, *config.space.at(point))
                    return point
            except InputError:  # values that are each valid, but not together
                continue
        return None

    def _submit(self, point: Point) -> None:
        specs = self._config.specs(point)
        self._seen.add(specs[0].key)
        trials = zip(specs, map(self._config.info, specs), self._pruners, strict=True)
        self._tried.append(_Configuration(point, [self._queue.submit(*trial) for trial in trials]))
