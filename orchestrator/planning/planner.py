"""From a sweep file to checked trials. Nothing here trains."""

import itertools
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Literal

from lacuna.api.loss_method import LossMethod
from lacuna.common.errors import InputError, about
from lacuna.common.yaml_files import read_yaml
from lacuna.data.testbed import Testbed
from orchestrator.config.plugins import Kind, Plugin, find_plugin
from orchestrator.config.scorer_list import check_scorers, find_scorers
from orchestrator.config.spaces import PluginSpace, Space
from orchestrator.config.spec import Scoring, TrialSpec
from orchestrator.config.sweep_file import MethodUse, SweepFile, SweptUse, TestbedUse
from orchestrator.config.versions import installed_versions
from orchestrator.planning.goal import reachable_goal
from orchestrator.planning.sweep_testbed import SweepTestbed
from orchestrator.progress.labels import file_name
from orchestrator.results.pareto import Goal
from orchestrator.results.records import RunManifest
from orchestrator.search.study import StudyConfig
from orchestrator.storage.s3 import is_remote
from orchestrator.storage.testbed_cache import open_remote
from testbeds import open_testbed
from testbeds.targets.importing import open_target

MOST_TRIALS = 100_000


@dataclass(frozen=True)
class Plan:
    sweep: SweepFile
    source: str
    manifest: RunManifest
    """Of a grid, it lists the trials. Those of other searches become known as they run."""
    beds: list[SweepTestbed]
    studies: list[StudyConfig]
    specs: dict[str, TrialSpec]
    """Of the index's trials, by id."""
    warnings: list[str]

    @property
    def default_folder(self) -> Path:
        return Path("runs") / (file_name(self.manifest.name) or "sweep")

    @property
    def validates(self) -> bool:
        return any(each.validation for each in self.studies)

    def trials_on(self, bed: SweepTestbed) -> int:
        """Not counting those that confirm a validation front."""
        if not self.sweep.search.sampled:
            return sum(each.testbed == bed.label for each in self.manifest.trials)
        return sum(each.budget * len(each.seeds) for each in self.studies if each.bed is bed)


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
        spaces = self._spaces()
        search = sweep.search
        points = {
            space: space.corners() if search.sampled else list(space.grid()) for space in spaces
        }
        choices = [(space.key, *space.at(point)) for space in spaces for point in points[space]]
        beds = self._beds(scoring, [choice[1:] for choice in choices])
        for bed in beds:
            with about(self.source):
                for choice in choices:
                    bed.check(*choice)
            check_scorers(scoring.scorers, bed.testbed, bed.field, self.source)
        with about(self.source):
            goal, warnings = reachable_goal(
                sweep, scoring.scorers, [bed.testbed for bed in beds], strict=command == "sweep"
            )
        studies = [self._config(bed, space, goal) for bed, space in itertools.product(beds, spaces)]
        specs, entries = {}, {}
        for brief in () if search.sampled else studies:
            for point in points[brief.space]:
                for spec in brief.specs(point, validation=brief.validation):
                    specs[spec.trial_id] = spec
                    entries[spec.trial_id] = brief.bed.entry(spec, brief.mask_tuned)
        manifest = RunManifest(
            command=command,
            name=name,
            scoring=scoring.signature,
            scorers={
                each.name: {"version": each.cls.version, "params": each.params}
                for each in scoring.scorers
            },
            **vars(goal),
            trials=list(entries.values()),
            versions=installed_versions(),
            origins={f"testbed {bed.testbed.content_hash}": bed.origin for bed in beds}
            | {f"{p.kind} {p.name}": p.origin for p in [*self._plugins.values(), *scoring.scorers]},
        )
        if any(each.mask_tuned for each in studies):
            warnings.append("this search sees the true mask, so its rows have mask_tuned set")
        return Plan(sweep, self.source, manifest, beds, studies, specs, self._notes + warnings)

    def _config(self, bed: SweepTestbed, space: Space, goal: Goal) -> StudyConfig:
        search, offered = self.sweep.search, bed.testbed.has_validation(bed.field)
        if search.validation and not offered:
            raise InputError(
                f"{self.source}: search.validation: {bed.label} has no such split for {bed.field}"
            )
        validation = offered and (
            search.sampled if search.validation is None else search.validation
        )
        of_mask = [each.build().columns() for each in bed.scoring.scorers if each.cls.reads_mask]
        sees_mask = any(
            name in own for own in of_mask for name in [*goal.objectives, *goal.require]
        )
        steered = search.adaptive or search.warm_start or validation
        return StudyConfig(bed, space, search, self.sweep.seeds, validation, sees_mask and steered)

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

    def _spaces(self) -> list[Space]:
        sweep, search = self.sweep, self.sweep.search
        spaces = [self._space(f"methods[{at}]", use) for at, use in enumerate(sweep.methods)]
        count = sum(int(min(search.samples or each.size, each.size)) for each in spaces)
        count *= len(sweep.testbeds) * len(sweep.seeds)
        if count > MOST_TRIALS:
            what = "search.samples: the search" if search.sampled else "methods: the grid"
            raise InputError(
                f"{self.source}: {what} has {count:,} trials, and the limit is {MOST_TRIALS:,}"
            )
        return spaces

    def _space(self, key: str, use: MethodUse) -> Space:
        method, inner = self._tool_space("method", key, use), f"{key}.localizer"
        if use.localizer and not issubclass(method.plugin.cls, LossMethod):
            raise InputError(f"{self.source}: {inner}: only a loss method takes one")
        localizer = self._tool_space("localizer", inner, use.localizer) if use.localizer else None
        return Space(key, method, localizer)

    def _tool_space(self, kind: Kind, key: str, use: SweptUse) -> PluginSpace:
        plugin, params = self._find(kind, use.use, key), use.params
        if use.space:
            taken = {*params, *["steps"] * ("epochs" in params)}
            own = {k: {"grid": list(v)} for k, v in plugin.cls.space.items() if k not in taken}
            params = own | params
        sampled = self.sweep.search.sampled
        return PluginSpace(plugin, params, self.source, f"{key}.params", self.base, sampled=sampled)

    def _open(self, use: TestbedUse) -> tuple[Testbed, str]:
        """A testbed, and the name of its folder."""
        if is_remote(use.use) and not use.probes:
            return open_remote(use.use), PurePosixPath(use.use).name
        if use.probes:
            testbed = open_target(use, self.base, self._notes.append)
        else:
            testbed = open_testbed(use.use, self.base, self._notes.append)
        testbed.check_files()
        return testbed, testbed.path.name

    def _beds(
        self, scoring: Scoring, methods: list[tuple[Plugin, Plugin | None]]
    ) -> list[SweepTestbed]:
        beds: list[SweepTestbed] = []
        for number, use in enumerate(self.sweep.testbeds):
            with self._at(key := f"testbeds[{number}]"):
                testbed, name = self._open(use)
                label = use.name or name
                for other in beds:
                    if other.testbed.content_hash == testbed.content_hash:
                        raise InputError(f"has the same content as {other.label!r}; list it once")
                if any(other.label == label for other in beds):
                    raise InputError(f"another testbed is also called {label!r}; give it a `name`")
            try:
                field = testbed.field_to_forget(self.sweep.field)
            except InputError as error:
                raise InputError(f"{self.source}: field: on {label}, {error}") from None
            dtype = self.sweep.dtype or testbed.manifest.dtype
            beds.append(SweepTestbed(label, key, use, testbed, field, dtype, scoring, methods))
        return beds
