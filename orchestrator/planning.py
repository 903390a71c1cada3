"""From a sweep file to checked trials. Nothing here trains."""

import itertools
import json
import re
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from lacuna.errors import InputError, about
from lacuna.loss_method import LossMethod
from lacuna.ranks import Layout
from lacuna.testbed import Testbed
from lacuna.yaml_files import read_yaml
from orchestrator.grid import Grid
from orchestrator.needs import Choice, check_methods, reachable_goal
from orchestrator.plugins import Kind, Plugin, find_plugin
from orchestrator.records import Entry, Index, KeepWeights
from orchestrator.scorer_list import check_scorers, find_scorers
from orchestrator.spec import Scoring, TrialSpec
from orchestrator.sweep_file import MethodUse, SweepFile, ToolUse
from testbeds import open_testbed
from testbeds.targets.importing import open_target

MOST_TRIALS = 100_000


@dataclass(frozen=True)
class Plan:
    index: Index
    specs: dict[str, TrialSpec]
    """By trial id."""
    keep_weights: KeepWeights
    source: str
    warnings: list[str]

    @property
    def default_folder(self) -> Path:
        return Path("runs") / (re.sub(r"[^\w.-]+", "-", self.index.name).strip(".-") or "sweep")


def plan_sweep(file: Path) -> Plan:
    sweep = SweepFile.parse(read_yaml(file), str(file))
    return Planner(sweep, str(file), file.parent).plan("sweep", sweep.name or file.stem)


class Planner:
    def __init__(self, sweep: SweepFile, source: str, base: Path) -> None:
        self.sweep = sweep
        self.source = source
        self.base = base
        self._plugins: dict[tuple[Kind, str], Plugin] = {}
        self._notes: list[str] = []

    def _at(self, key: str) -> AbstractContextManager[None]:
        return about(f"{self.source}: {key}")

    def plan(self, command: Literal["sweep", "run"], name: str) -> Plan:
        sweep = self.sweep
        scoring = self._scoring()
        choices = self._method_choices()
        testbeds = self._testbeds()
        specs: dict[str, TrialSpec] = {}
        entries: dict[str, Entry] = {}
        for (label, testbed), use in zip(testbeds.items(), sweep.testbeds, strict=True):
            layout = Layout(**use.model_dump(include=set(Layout.model_fields)))
            try:
                field = testbed.field_to_forget(sweep.field)
            except InputError as error:
                raise InputError(f"{self.source}: field: on {label}, {error}") from None
            with about(self.source):
                check_methods(choices, field, testbed, label)
            check_scorers(scoring.scorers, testbed, field, self.source)
            for (_, method, localizer), seed in itertools.product(choices, sweep.seeds):
                spec = TrialSpec(
                    testbed=testbed.path,
                    testbed_hash=testbed.content_hash,
                    field=field,
                    method=method,
                    localizer=localizer,
                    seed=seed,
                    dtype=sweep.dtype or testbed.manifest.dtype,
                    layout=layout,
                    scoring=scoring,
                )
                specs[spec.trial_id] = spec
                entries[spec.trial_id] = _entry(spec, label, testbed)

        with about(self.source):
            goal, warnings = reachable_goal(
                sweep, scoring.scorers, testbeds.values(), strict=command == "sweep"
            )
        index = Index(
            command=command,
            name=name,
            scoring=scoring.signature,
            scorers={
                each.name: {"version": each.cls.version, "params": each.params}
                for each in scoring.scorers
            },
            **vars(goal),
            trials=list(entries.values()),
        )
        return Plan(index, specs, sweep.keep_weights, self.source, self._notes + warnings)

    def _find(self, kind: Kind, use: str, key: str) -> Plugin:
        with self._at(f"{key}.use"):
            plugin = find_plugin(kind, use, self.base)
            if self._plugins.setdefault((kind, plugin.name), plugin).source != plugin.source:
                raise InputError(f"another {kind} of this sweep is also called {plugin.name!r}")
        return plugin

    def _scoring(self) -> Scoring:
        scorers = find_scorers(self.sweep.scorers, self.source, self.base)
        if self.sweep.attack_every and not any(each.cls.attack for each in scorers):
            raise InputError(f"{self.source}: attack_every: none of the scorers is an attack")
        return Scoring(
            scorers=scorers,
            report_every=self.sweep.report_every,
            attack_every=self.sweep.attack_every,
        )

    def _method_choices(self) -> list[Choice]:
        uses = {f"methods[{number}]": use for number, use in enumerate(self.sweep.methods)}
        grids = {key: self._grids(key, use) for key, use in uses.items()}
        count = sum(
            of_method.size * of_localizer.size for of_method, of_localizer in grids.values()
        )
        count *= len(self.sweep.testbeds) * len(self.sweep.seeds)
        if count > MOST_TRIALS:
            raise InputError(
                f"{self.source}: methods: the grid has {count:,} trials, "
                f"and the limit is {MOST_TRIALS:,}"
            )
        choices: list[Choice] = []
        for key, use in uses.items():
            methods = self._points("method", use.use, key, grids[key][0])
            localizers: Sequence[Plugin | None] = [None]
            if use.localizer:
                inner = f"{key}.localizer"
                if not issubclass(methods[0].cls, LossMethod):
                    raise InputError(f"{self.source}: {inner}: only a loss method takes one")
                localizers = self._points("localizer", use.localizer.use, inner, grids[key][1])
            choices += itertools.product([key], methods, localizers)
        return choices

    def _grids(self, key: str, use: MethodUse) -> tuple[Grid, Grid]:
        of_localizer = self._grid("localizer", f"{key}.localizer", use.localizer)
        return self._grid("method", key, use), of_localizer

    def _grid(self, kind: Kind, key: str, use: ToolUse | None) -> Grid:
        params = use.params if use else {}
        if use and use.space:
            space = self._find(kind, use.use, key).cls.space
            taken = {*params, *["steps"] * ("epochs" in params)}
            params = {k: {"grid": list(v)} for k, v in space.items() if k not in taken} | params
        return Grid(params, f"{self.source}: {key}.params")

    def _points(self, kind: Kind, use: str, key: str, grid: Grid) -> list[Plugin]:
        plugin = self._find(kind, use, key)
        points = [plugin.with_params(point, self.source, f"{key}.params") for point in grid]
        with self._at(f"{key}.params"):
            return [each.found_from(self.base) for each in points]

    def _testbeds(self) -> dict[str, Testbed]:
        testbeds: dict[str, Testbed] = {}
        for number, use in enumerate(self.sweep.testbeds):
            with self._at(f"testbeds[{number}]"):
                if use.probes:
                    testbed = open_target(use, self.base, self._notes.append)
                else:
                    testbed = open_testbed(use.use, self.base, self._notes.append)
                label = use.name or testbed.path.name
                for earlier, other in testbeds.items():
                    if other.content_hash == testbed.content_hash:
                        raise InputError(f"has the same content as {earlier!r}; list it once")
                if label in testbeds:
                    raise InputError(f"another testbed is also called {label!r}; give it a `name`")
                testbed.check_files()
            testbeds[label] = testbed
        return testbeds


def _entry(spec: TrialSpec, label: str, testbed: Testbed) -> Entry:
    return Entry(
        trial_id=spec.trial_id,
        testbed=label,
        n_params=testbed.manifest.n_params,
        field=spec.field,
        method=spec.method.name,
        localizer=spec.localizer.name if spec.localizer else None,
        params=json.dumps(spec.params, sort_keys=True),
        seed=spec.seed,
        oracle=spec.oracle,
        dtype=spec.dtype,
        testbed_hash=spec.testbed_hash,
    )
