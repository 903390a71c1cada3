"""Merges several run folders, and refuses to mix metrics that are defined differently."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from lacuna.common.errors import InputError, Note
from lacuna.common.files import hash_json
from lacuna.common.iterables import group_by
from lacuna.common.lazy import LazyMapping
from orchestrator.results.records import Origin, RunManifest, TrialInfo, TrialResult
from orchestrator.storage.paths import absolute_from, moved, relative_to
from orchestrator.storage.run_folder import RunFolder

_Run = tuple[RunFolder, RunManifest]


def merged(
    folders: Sequence[RunFolder], note: Note, root: Path | None = None
) -> tuple[RunManifest, Mapping[str, TrialResult]]:
    """Merge run folders, in whatever order they come. A trial in several folders counts once.

    The paths of the result start from `root`, which by default is the first folder.
    """
    runs = [(folder, folder.read_manifest()) for folder in folders]
    runs = [(folder, moved(run, absolute_from(folder.root, run.paths))) for folder, run in runs]
    if len(runs) > 1:
        manifest, records = _merged(sorted(runs, key=_order), note)
    else:
        [(folder, manifest)] = runs
        records = folder.records(manifest)
    return moved(manifest, relative_to(root or folders[0].root, manifest.paths)), records


def _merged(runs: Sequence[_Run], note: Note) -> tuple[RunManifest, Mapping[str, TrialResult]]:
    folders, manifests = zip(*runs, strict=True)
    _check_definitions(runs)
    _check_code(runs, note)
    ids: dict[tuple[str, int], str] = {}
    goals = [(manifest.objectives, manifest.require) for manifest in manifests]
    if any(goal != goals[0] for goal in goals):
        note(f"the folders differ in objectives or require; {folders[0]} gives the defaults")
    trials: dict[str, TrialInfo] = {}
    own_origins: dict[str, Origin] = {}
    sources: dict[str, list[Callable[[], TrialResult]]] = defaultdict(list)
    for folder, manifest in runs:
        records = folder.records(manifest)
        for trial in manifest.trials:
            # Two folders may have different ids for one trial, and then the first one stands.
            trial_id = ids.setdefault((_settings(trial), trial.seed), _free_id(trial, trials))
            first = trials.setdefault(trial_id, trial.model_copy(update={"trial_id": trial_id}))
            first.mask_tuned |= trial.mask_tuned
            first.validation &= trial.validation  # one folder may tune on what another reports
            first.tuning &= trial.tuning
            for kind in ("method", "localizer"):  # each folder has its own copy of a plugin
                if origin := manifest.origin_of(kind, trial):
                    own_origins.setdefault(f"{kind} {getattr(trial, kind)} {trial_id}", origin)
            if trial.trial_id in records:
                sources[trial_id].append(partial(records.__getitem__, trial.trial_id))
    changes: dict[str, Any] = {
        "command": "sweep",
        "name": " + ".join(dict.fromkeys(run.name for run in manifests)),
        "unasked": sum(run.unasked for run in manifests),
        "ranges": [each for run in manifests for each in run.ranges],
        "paths": sorted({path for run in manifests for path in run.paths}),
        "minutes": manifests[0].minutes if len({run.minutes for run in manifests}) == 1 else None,
    }
    for key in ("metrics", "metrics_by_scorer", "scorers", "origins"):
        changes[key] = {k: v for run in reversed(manifests) for k, v in getattr(run, key).items()}
    for key, origin in (item for run in manifests for item in run.origins.items()):
        changes["origins"][key].synthetic &= origin.synthetic
    changes["origins"] |= own_origins
    changes["trials"] = _named_by_task(list(trials.values()), changes["origins"], note)

    def fullest(trial_id: str) -> TrialResult:
        copies = (read() for read in sources[trial_id])
        return max(copies, key=_fullness)

    return manifests[0].model_copy(update=changes), LazyMapping(dict(sources), fullest)


def _free_id(trial: TrialInfo, trials: Mapping[str, TrialInfo]) -> str:
    """Return a trial's id, or a new one if another folder has the trial under another name."""
    if trials.get(trial.trial_id, trial).name == trial.name:
        return trial.trial_id
    return hash_json([trial.trial_id, trial.name])[:16]


def _fullness(record: TrialResult) -> tuple[bool, int, int]:
    last = record.last
    return last.status == "done", last.protocol or 0, len(last.metrics)


def _settings(trial: TrialInfo) -> str:
    """Write out all of a trial but its seed and its code."""
    keys = {
        "testbed_hash",
        "field",
        "name",
        "method",
        "localizer",
        "params",
        "dtype",
        "validation",
        "tuning",
    }
    return trial.model_dump_json(include=keys)


def _order(run: _Run) -> tuple[str, list[str], str]:
    folder, manifest = run
    return manifest.name, sorted(trial.trial_id for trial in manifest.trials), str(folder)


def _check_definitions(runs: Sequence[_Run]) -> None:
    first: dict[str, tuple[RunFolder, object]] = {}
    for folder, manifest in runs:
        terms: dict[str, object] = {
            f"the {key} of the scorer {name}": scorer[key]
            for name, scorer in manifest.scorers.items()
            for key in scorer
        }
        terms |= {
            f"the params of the scorer {name} on the {key}": origin.scorers.get(name)
            for key, origin in manifest.origins.items()
            for name in manifest.scorers
        }
        if attacks := sorted(name for name in manifest.metrics if name.endswith("_resurfacing")):
            terms["the attacks behind resurfacing"] = attacks
        for term, value in terms.items():
            other, theirs = first.setdefault(term, (folder, value))
            if theirs != value:
                raise InputError(
                    f"{other} and {folder} differ in {term}, so their figures cannot share a "
                    f"report: {theirs} against {value}"
                )


def _check_code(runs: Sequence[_Run], note: Note) -> None:
    """Refuse trials that would be averaged as seeds, but ran different code or input files."""
    first: dict[str, tuple[RunFolder, str | None]] = {}
    ids: dict[tuple[str, int], tuple[RunFolder, str]] = {}
    unchecked = set()
    for folder, manifest in runs:
        for trial in manifest.trials:
            settings, code = _settings(trial), manifest.code.get(trial.trial_id, "")
            other, other_code = first.setdefault(settings, (folder, code))
            twin, twin_id = ids.setdefault((settings, trial.seed), (folder, trial.trial_id))
            known = None not in (code, other_code)
            # Equal code shows that two ids name one trial, unless they were tuned differently.
            unexplained = twin_id != trial.trial_id and (
                trial.tuning or trial.scale == "auto" or not known
            )
            if unexplained or (known and code != other_code):
                raise InputError(
                    f"{twin if unexplained else other} and {folder} ran different versions of "
                    f"{trial.method}, of its input files or of its tuning, with the same settings; "
                    "report these folders apart"
                )
            if twin is folder and other is not folder and not known:
                unchecked.add(trial.method)
            if other_code is None:
                first[settings] = folder, code
    for method in sorted(unchecked):
        note(
            f"seeds of {method} are averaged across folders, but an older one does not say "
            "which code it ran. Run that folder's sweep again, which records it"
        )


def _named_by_task(
    trials: list[TrialInfo], origins: Mapping[str, Origin], note: Note
) -> list[TrialInfo]:
    """Rename testbeds so that each content, dtype and number of requests has a name of its own."""
    names: dict[tuple[str, str, int], str] = {}
    contents = {}
    for trial in sorted(trials, key=lambda trial: trial.external):
        # A checkpoint from elsewhere keeps its own dtype, and joins its testbed's first front.
        own = [key for key in names if key[0] == trial.testbed_hash and trial.external]
        requests = trial.sweep_keys(origins.get(f"method {trial.method}")).get("requests", 1)
        content = own[0] if own else (trial.testbed_hash, trial.dtype, requests)
        contents[trial.trial_id] = content
        names.setdefault(content, trial.testbed)
    for name, several in group_by(names, names.__getitem__).items():
        if len(several) > 1:
            names |= {content: f"{name} ({_difference(content, several)})" for content in several}
            versions = " and ".join(names[content] for content in several)
            note(f"the folders set different tasks on {name}, so {versions} are compared apart")
    return [e.model_copy(update={"testbed": names[contents[e.trial_id]]}) for e in trials]


def _difference(task: tuple[str, str, int], tasks: Sequence[tuple[str, str, int]]) -> str:
    """Name the parts of a task in which the `tasks` differ."""
    words = task[0][:6], task[1], "1 request" if task[2] == 1 else f"{task[2]} requests"
    return ", ".join(word for n, word in enumerate(words) if len({t[n] for t in tasks}) > 1)
