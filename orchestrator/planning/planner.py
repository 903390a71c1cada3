"""Checks a sweep file and expands it into trials. Nothing here trains."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any, Literal

from pydantic_core import PydanticSerializationError, to_jsonable_python

from lacuna.auditing import protocol
from lacuna.auditing.scorer_list import check_scorers, find_scorers
from lacuna.auditing.scores import VERDICT_COLUMNS
from lacuna.common.cache import note_private_entries
from lacuna.common.errors import InputError, Source, about
from lacuna.common.files import hash_json, user_path
from lacuna.common.versions import installed_versions
from lacuna.common.yaml_files import as_yaml
from lacuna.data.requests import deal_requests
from lacuna.data.testbed import Testbed
from lacuna.plugins.plugin import BUILT_IN, Plugin
from lacuna.plugins.use import Use
from lacuna.testbeds import embedded, open_testbed
from lacuna.testbeds.common.unlearned_model import find_unlearned, possible_models
from lacuna.testbeds.targets.importing import open_target
from lacuna.testbeds.targets.settings import find_target
from lacuna.testbeds.targets.short_names import SHORT_NAMES
from orchestrator.config.overrides import read_sweep
from orchestrator.config.search import Search
from orchestrator.config.spaces import Axis, PluginSpace, Space, Values
from orchestrator.config.spec import Scoring, TrialSpec
from orchestrator.config.sweep_file import SweepFile, TestbedUse
from orchestrator.planning.entries import Entries, shared_labels
from orchestrator.planning.goal import metrics_of, reachable_goal
from orchestrator.planning.sources import Sources, absolute_paths_in
from orchestrator.planning.study_config import StudyConfig
from orchestrator.planning.sweep_testbed import SweepTestbed
from orchestrator.progress.labels import file_name
from orchestrator.results.pareto import Goal
from orchestrator.results.records import Origin, RunManifest, TrialInfo
from orchestrator.storage.s3 import is_remote
from orchestrator.storage.testbed_cache import open_remote

_TUNING_REPORT_EVERY = 100
_RESERVED = {*TrialInfo.model_fields, *VERDICT_COLUMNS, "seconds", "status", "error", "loss"}
_RESERVED |= {
    "scale",
    "conflict_rate",
    "feasible",
    "on_front",
    "step",
    "label",
    "settings",
    "front_share",
}


@dataclass(frozen=True)
class Plan:
    sweep: SweepFile
    source: Source
    manifest: RunManifest
    """It lists the trials of a grid. Those of a sampled search become known as it runs."""
    testbeds: list[SweepTestbed]
    studies: list[StudyConfig]
    specs: dict[str, TrialSpec]
    """The manifest's trials, by id."""
    warnings: list[str]
    sources: Sources
    without_ray: bool
    """Whether the trials run one after another on this machine."""
    max_trials: int | None = None
    """The most trials that the command starts."""

    @property
    def default_folder(self) -> Path:
        return Path("runs") / (file_name(self.manifest.name) or "sweep")

    @property
    def real_testbeds(self) -> list[str]:
        """The content hashes of the testbeds that may be about real people."""
        return [each.content_hash for each in self.testbeds if not each.manifest.synthetic]

    @property
    def has_real_people(self) -> bool:
        return bool(self.real_testbeds)

    @property
    def has_finals(self) -> bool:
        return any(study.has_finals for study in self.studies)

    def testbed_of(self, spec: TrialSpec) -> SweepTestbed:
        """Return a trial's testbed, with the scorers that the trial gets."""
        testbed = next(t for t in self.testbeds if t.content_hash == spec.testbed_hash)
        return testbed.for_tuning if spec.tuning and testbed.for_tuning else testbed

    def trials_on(self, testbed: SweepTestbed) -> int:
        """Count a testbed's trials, without the reported runs of the best settings."""
        if not self.sweep.search.sampled:
            return sum(trial.testbed == testbed.label for trial in self.manifest.trials)
        return sum(s.budget * len(s.tuning_seeds) for s in self.studies if s.testbed is testbed)


def plan_sweep(
    file: Path | Mapping[str, Any], overrides: Mapping[str, Any] = {}, *, show_secrets: bool = False
) -> Plan:
    """Plan a sweep file, or its keys. Their paths then resolve against the working directory."""
    if isinstance(file, Mapping):
        source, base, name, text = Source("the sweep"), Path(), "sweep", None
        sweep = SweepFile.parse(to_jsonable_python(file), source)
    else:
        (sweep, source), base, name = read_sweep(file, overrides), file.parent, file.stem
        text = None if overrides else file.read_bytes()
    if show_secrets:
        sweep = sweep.model_copy(update={"show_secrets": True})
    plan = Planner(sweep, source, base).plan("sweep", sweep.name or name)
    # A comment in the file may name a real person.
    text = None if plan.has_real_people else text
    return replace(plan, sources=replace(plan.sources, file_name=f"{name}.yaml", text=text))


def _with_confirm(sweep: SweepFile, source: Source, base: Path) -> SweepFile:
    """Give a sweep the seeds and scorers of its reported trials."""
    if not (confirm := sweep.search.confirm):
        return sweep
    further = {use.use: use for use in confirm.scorers or ()}
    with about(source.at("search.confirm")):
        find_scorers(list(further.values()), Source(), base, _RESERVED, n_params=0)
    scorers = [*(use for use in sweep.scorers if use.use not in further), *further.values()]
    seeds = list(dict.fromkeys(confirm.seeds or sweep.seeds))
    return sweep.model_copy(update={"seeds": seeds, "scorers": scorers})


def _origin(plugin: Plugin) -> Origin:
    return Origin(use=plugin.use, defaults=plugin.defaults, family=plugin.family)


def _trials_of_grids(
    studies: list[StudyConfig],
) -> tuple[dict[str, TrialSpec], dict[str, TrialInfo]]:
    specs: dict[str, TrialSpec] = {}
    trials: dict[str, TrialInfo] = {}
    for study in studies:
        for asked in (spec for point in study.space.grid() for spec in study.specs(point)):
            for spec in asked.repeats():
                if trials.setdefault(spec.key, study.info(spec)).name == study.space.name:
                    specs[spec.key] = spec
                    break
    return specs, trials


class Planner:
    def __init__(self, sweep: SweepFile, source: Source, base: Path) -> None:
        self.sweep, self.source, self.base = _with_confirm(sweep, source, base), source, base
        self._as_written = sweep
        self._notes: list[str] = []
        self._paths: set[str] = set()
        """The absolute paths of the sweep's data and models."""

    def plan(self, command: Literal["sweep", "run"], name: str) -> Plan:
        sweep, sampled = self.sweep, self.sweep.search.sampled
        scoring, entries = self._scoring(n_params=0), Entries(sweep, self.source, self.base)
        spaces = entries.spaces()
        points = {space: space.corners() if sampled else list(space.grid()) for space in spaces}
        choices = [(space.key, *space.at(point)) for space in spaces for point in points[space]]
        testbeds = self._testbeds([choice[1:] for choice in choices])
        for testbed in testbeds:
            for choice in choices:
                testbed.check(self.source, *choice)
            check_scorers(testbed.scoring.scorers, testbed, testbed.field, self.source)
        with about(self.source):
            goal, warnings = reachable_goal(sweep, scoring.scorers, testbeds, command == "sweep")
        for testbed in testbeds if sweep.search.confirm else ():
            cheap = self._tuning_scoring(testbed.scoring, goal)
            testbed.for_tuning = replace(testbed, scoring=cheap)
        studies = [self._study(t, space, goal, command) for t in testbeds for space in spaces]
        studies += [study for testbed in testbeds for study in self._checkpoints(testbed)]
        warnings += dict.fromkeys(shared_labels(studies, self.source))
        specs, trials = _trials_of_grids([] if sampled else studies)
        scorers = {s.name: {"version": s.cls.version, "params": s.params} for s in scoring.scorers}
        for scorer in (s for s in scoring.scorers if s.source or s.inputs):
            scorers[scorer.name]["code or files"] = hash_json([scorer.code, scorer.inputs])[:16]
        plugins = [*entries.plugins.values(), *scoring.scorers]
        used = [p for s in studies for at in s.space.corners() for p in s.space.at(at) if p]
        for plugin in (*used, *scoring.scorers):
            self._paths.update(absolute_paths_in([plugin.params[key] for key in plugin.cls.paths]))
        signatures = sorted({testbed.scoring.signature for testbed in testbeds})
        manifest = RunManifest(
            command=command,
            name=name,
            scoring=signatures[0] if len(signatures) == 1 else hash_json(signatures)[:8],
            scorers=scorers,
            metrics_by_scorer={s.name: list(metrics_of(s)) for s in scoring.scorers},
            **vars(goal),
            trials=list(trials.values()),
            ranges=[each for study in studies for each in study.ranges()],
            minutes=None if sweep.search.samples else sweep.search.minutes,
            saves_weights=sweep.keep_weights != "none",
            versions=installed_versions(),
            origins={f"testbed {testbed.content_hash}": testbed.origin for testbed in testbeds}
            | {f"{plugin.kind} {plugin.name}": _origin(plugin) for plugin in plugins},
            paths=sorted(self._paths),
        )
        try:
            manifest.model_dump_json()
        except PydanticSerializationError as error:  # a folder's name may be in any encoding
            raise InputError(f"{self.source}: a name or a path is not UTF-8: {error}") from None
        if any(study.mask_tuned for study in studies):
            warnings.append("this search sees the true mask, so its rows have mask_tuned set")
        if any(t.use.checkpoints or t.is_cached for t in testbeds):
            note_private_entries(warnings.append)
        notes = self._notes + warnings
        sources = Sources(self._as_written, "sweep.yaml", None, self.base, plugins, manifest.paths)
        work = testbeds, studies, specs
        return Plan(sweep, self.source, manifest, *work, notes, sources, command == "run")

    def _study(self, testbed: SweepTestbed, space: Space, goal: Goal, command: str) -> StudyConfig:
        sweep, search = self.sweep, self.sweep.search
        auto, of_trials = space.has_auto_scale, sweep.model_dump(include={"requests", "stop_after"})
        if auto and not testbed.rows("forget", testbed.field):
            cause = f"auto measures forgetting, and {testbed.label} has no forget probes"
            raise InputError(f"{self.source.at(f'{space.key}.params.scale')}: {cause}")
        if search.confirm and space.size == 1 and not auto:  # there is nothing to choose
            return StudyConfig(testbed, space, Search(), sweep.seeds, False, False, **of_trials)
        tunes = search.sampled or (auto and command == "sweep")
        validation = self._validates(testbed, by_default=tunes)
        of_mask = [s.build().columns() for s in testbed.scoring.scorers if s.cls.reads_mask]
        sees_mask = any(columns.keys() & {*goal.objectives, *goal.require} for columns in of_mask)
        chooses = search.adaptive or search.warm_start or bool(search.confirm) or validation
        settings = sweep.seeds, validation, sees_mask and chooses
        return StudyConfig(testbed, space, search, *settings, require=sweep.require, **of_trials)

    def _validates(self, testbed: SweepTestbed, *, by_default: bool) -> bool:
        """Return whether a search on a testbed tunes on other people or on another field."""
        sweep, source, search, field = self.sweep, self.source, self.sweep.search, testbed.field
        tuned_on: Testbed | None = None
        if search.validation_field:
            with about(f"{source.at('search.validation_field')}: on {testbed.label}"):
                if testbed.field_to_forget(search.validation_field) == field:
                    raise InputError(f"{field} is the field that the sweep reports; name another")
            tuned_on, field = testbed, search.validation_field
            check_scorers(testbed.scoring.scorers, testbed, field, source)
        elif search.validation or (
            search.validation is None and by_default and testbed.has_validation(field)
        ):
            tuned_on = Testbed(testbed.path, validation=True)
            if not tuned_on.rows("forget", field):
                cause = f"{testbed.label} has no other people whose {field} could be forgotten"
                raise InputError(f"{source}: search.validation: {cause}")
        with about(source.at("requests")):
            deal_requests(testbed, testbed.field, sweep.requests)
            if tuned_on:
                deal_requests(tuned_on, field, sweep.requests)
        return bool(tuned_on)

    def _checkpoints(self, testbed: SweepTestbed) -> Iterator[StudyConfig]:
        """Yield a study of one point for each of a testbed's checkpoints from elsewhere."""
        for name, use in testbed.use.checkpoints.items():
            with about(self.source.at(key := f"{testbed.key}.checkpoints.{name}")):
                folder, base = find_unlearned(use, testbed, self.base)
                dtype = possible_models(folder, base, testbed)[0].dtype
            plugin = Plugin(kind="method", name=f"{name} (external)", is_external=True)
            axes: dict[str, Axis] = {"model": Values([str(folder.resolve())])}
            axes["base"] = Values([base and str(base.resolve())])
            space = Space(key, PluginSpace(plugin, axes, self.source, key, self.base), None)
            yield StudyConfig(testbed, space, Search(), self.sweep.seeds, False, False, dtype=dtype)

    def _scoring(self, n_params: int) -> Scoring:
        """Resolve the scorers for a model of this size, on which the attacks' defaults depend."""
        sweep, built_in, wanted = self.sweep, BUILT_IN["scorer"], list[str]()
        listed = {use.use for use in sweep.scorers}
        if sweep.requests > 1:
            wanted += [name for name, scorer in built_in.items() if scorer.for_requests]
        # Trials can be ranked by a figure of all attacks only if all of them meet the same ones.
        ranked = {*sweep.objectives, *sweep.require}
        if protocol.REMAINING in listed and ranked & {"resurfacing", "linkage_attacked"}:
            wanted += [name for name in protocol.SCORERS if built_in[name].attack]
        uses = [*sweep.scorers, *(Use(use=name) for name in wanted if name not in listed)]
        scorers = find_scorers(uses, self.source, self.base, _RESERVED, n_params)
        if self.sweep.attack_every and not any(scorer.cls.attack for scorer in scorers):
            raise InputError(f"{self.source}: attack_every: none of the scorers is an attack")
        keys = self.sweep.model_dump(include={"report_every", "attack_every", "show_secrets"})
        return Scoring(scorers=scorers, **keys)

    def _tuning_scoring(self, scoring: Scoring, goal: Goal) -> Scoring:
        """Keep only the cheap scorers, and those whose metrics the goal names."""
        named, sweep = {*goal.objectives, *goal.require}, self.sweep
        kept = [s for s in scoring.scorers if s.name in protocol.BASICS or named & {*metrics_of(s)}]
        streams = sweep.search.early_stop or "report_every" in sweep.model_fields_set
        return Scoring(
            scorers=kept,
            report_every=scoring.report_every if streams else _TUNING_REPORT_EVERY,
            attack_every=scoring.attack_every if any(s.cls.attack for s in kept) else None,
            show_secrets=scoring.show_secrets,
        )

    def _open(self, use: TestbedUse) -> tuple[Testbed, str, str]:
        """Open a testbed. Return it, the name of its folder, and what `--testbed` takes for it."""
        if is_remote(use.use) and not use.has_data:
            return open_remote(use.use), PurePosixPath(use.use).name, use.use
        target, base = (use, self.base) if use.has_data else find_target(use.use, self.base)
        short = bool(target) and not use.has_data and use.use in SHORT_NAMES
        if target and (short or use.has_data):
            target = target.with_keys_of(use) if short else target
            testbed = open_target(target, base, self._notes.append)
        else:
            testbed = open_testbed(use.use, self.base, self._notes.append)
        argument = use.use if use.use in embedded() else str(testbed.path)
        if use.use not in embedded() and (path := user_path(use.use, self.base)).exists():
            self._paths.add(str(path.resolve()))
        if target:  # its folder is in the cache, which may be deleted
            argument = as_yaml(keys := target.absolute(base, testbed.manifest.sources))
            self._paths.update(absolute_paths_in(keys))
        else:
            self._paths.update(absolute_paths_in(argument))
        testbed.check_files()
        return testbed, use.use if short else testbed.path.name, argument

    def _testbeds(self, methods: list[tuple[Plugin, Plugin | None]]) -> list[SweepTestbed]:
        opened: list[SweepTestbed] = []
        for number, use in enumerate(self.sweep.testbeds):
            with about(self.source.at(key := f"testbeds[{number}]")):
                testbed, name, argument = self._open(use)
                label = use.name or name
                for other in opened:
                    if other.content_hash == testbed.content_hash:
                        raise InputError(f"has the same content as {other.label!r}; list it once")
                if any(other.label == label for other in opened):
                    raise InputError(f"another testbed is also called {label!r}; give it a `name`")
            try:
                field = testbed.field_to_forget(self.sweep.field)
            except InputError as error:
                raise InputError(f"{self.source.at('field')}: on {label}, {error}") from None
            dtype = self.sweep.dtype or testbed.manifest.dtype
            settings = (key, use, field, dtype, self._scoring(testbed.manifest.n_params), methods)
            opened.append(SweepTestbed(testbed.path, label, argument, *settings))
        return opened
