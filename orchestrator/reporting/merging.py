"""Merges several run folders, and refuses to mix metrics that are defined differently."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from lacuna.common.errors import InputError, Note
from lacuna.common.lazy import LazyMapping
from orchestrator.results.records import EXTERNAL, RunManifest, TrialInfo, TrialResult
from orchestrator.storage.run_folder import RunFolder

_Run = tuple[RunFolder, RunManifest]


def merged(
    folders: Sequence[RunFolder], note: Note
) -> tuple[RunManifest, Mapping[str, TrialResult]]:
    """Merge run folders, in whatever order they come. A trial in several folders counts once."""
    runs = sorted(((folder, folder.read_manifest()) for folder in folders), key=_order)
    folders, manifests = zip(*runs, strict=True)
    if len(folders) == 1:
        return manifests[0], folders[0].records(manifests[0])
    _check_definitions(folders, manifests)
    _check_code(runs, note)
    if any(
        (m.objectives, m.require) != (runs[0][1].objectives, runs[0][1].require) for m in manifests
    ):
        note(f"the folders differ in objectives or require; {folders[0]} gives the defaults")
    trials: dict[str, TrialInfo] = {}
    sources: dict[str, list[Mapping[str, TrialResult]]] = defaultdict(list)
    for folder, manifest in runs:
        records = folder.records(manifest)
        for trial in manifest.trials:
            first = trials.setdefault(trial.trial_id, trial)
            first.mask_tuned |= trial.mask_tuned
            first.validation &= trial.validation  # one folder may tune on what another reports
            if trial.trial_id in records:
                sources[trial.trial_id].append(records)
    changes: dict[str, Any] = {
        "command": "sweep",
        "name": " + ".join(dict.fromkeys(run.name for run in manifests)),
        "trials": _named_by_content(list(trials.values()), note),
        "unasked": sum(run.unasked for run in manifests),
    }
    for key in ("metrics", "scorers", "origins"):
        changes[key] = {k: v for run in reversed(manifests) for k, v in getattr(run, key).items()}
    for key, origin in (item for run in manifests for item in run.origins.items()):
        changes["origins"][key].synthetic &= origin.synthetic

    def fullest(trial_id: str) -> TrialResult:
        copies = (records[trial_id] for records in sources[trial_id])
        return max(copies, key=lambda r: (r.last.status == "done", len(r.last.metrics)))

    return manifests[0].model_copy(update=changes), LazyMapping(dict(sources), fullest)


def _order(run: _Run) -> tuple[str, list[str], str]:
    folder, manifest = run
    return manifest.name, sorted(trial.trial_id for trial in manifest.trials), str(folder)


def _check_definitions(folders: Sequence[RunFolder], manifests: Sequence[RunManifest]) -> None:
    first: dict[str, tuple[RunFolder, object]] = {}
    for folder, manifest in zip(folders, manifests, strict=True):
        terms: dict[str, object] = {
            f"the {key} of the scorer {name}": scorer[key]
            for name, scorer in manifest.scorers.items()
            for key in scorer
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
    ids: dict[tuple[str, int], tuple[RunFolder, str]] = {}
    codes: dict[str, tuple[RunFolder, str | None]] = {}
    unchecked = set()
    for folder, manifest in runs:
        for trial in manifest.trials:
            settings = trial.model_dump_json(exclude={"trial_id", "testbed", "seed", "mask_tuned"})
            code = _code(manifest, trial)
            other, other_code = codes.setdefault(settings, (folder, code))
            twin, twin_id = ids.setdefault((settings, trial.seed), (folder, trial.trial_id))
            if twin_id != trial.trial_id or (code and other_code and code != other_code):
                raise InputError(
                    f"{twin if twin is not folder else other} and {folder} ran different versions "
                    f"of {trial.method} or of its input files, with the same settings; "
                    "report these folders apart"
                )
            if twin is folder and other is not folder and not (code and other_code):
                unchecked.add(trial.method)
            if code:
                codes[settings] = (other, other_code) if other_code else (folder, code)
    for method in sorted(unchecked):
        note(
            f"seeds of {method} are averaged across folders, but one of format 1 does not say "
            "which code it ran. Run that folder's sweep again, which records it"
        )


def _code(manifest: RunManifest, trial: TrialInfo) -> str | None:
    """Identify a trial's code, or return None for a user's file in a folder of format 1."""
    origins = map(manifest.origins.get, (f"method {trial.method}", f"localizer {trial.localizer}"))
    if manifest.format_version == 1 and any(origin and ":" in origin.use for origin in origins):
        return None
    return manifest.code.get(trial.trial_id, "released")


def _named_by_content(trials: list[TrialInfo], note: Note) -> list[TrialInfo]:
    """Rename testbeds so that each content and dtype has exactly one name of its own."""
    names: dict[tuple[str, str], str] = {}
    contents = {}
    for trial in sorted(trials, key=lambda trial: trial.method.endswith(EXTERNAL)):
        # A checkpoint from elsewhere keeps its own dtype, and joins its testbed's first front.
        own = [
            key for key in names if key[0] == trial.testbed_hash and trial.method.endswith(EXTERNAL)
        ]
        contents[trial.trial_id] = content = own[0] if own else (trial.testbed_hash, trial.dtype)
        names.setdefault(content, trial.testbed)
    contents_by_name = defaultdict(list)
    for content, name in names.items():
        contents_by_name[name].append(content)
    for name, several in contents_by_name.items():
        if len(several) > 1:
            names |= {content: f"{name} ({content[0][:6]}, {content[1]})" for content in several}
            note(f"{name} is not the same in all folders, so each version has its own front")
    return [e.model_copy(update={"testbed": names[contents[e.trial_id]]}) for e in trials]
