"""Merges several run folders, and refuses to mix metrics that are defined differently."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from lacuna.common.errors import InputError, Note
from lacuna.common.lazy import LazyMapping
from orchestrator.results.records import RunManifest, TrialInfo, TrialResult
from orchestrator.storage.run_folder import RunFolder


def merged(
    folders: Sequence[RunFolder], note: Note
) -> tuple[RunManifest, Mapping[str, TrialResult]]:
    """Merge run folders under the first one's goal. A trial in several folders counts once."""
    manifests = [folder.read_manifest() for folder in folders]
    if len(folders) == 1:
        return manifests[0], folders[0].records(manifests[0])
    _check_definitions(folders, manifests)
    trials: dict[str, TrialInfo] = {}
    sources: dict[str, Mapping[str, TrialResult]] = {}
    for folder, manifest in zip(folders, manifests, strict=True):
        records = folder.records(manifest)
        for trial in manifest.trials:
            trial_id, source = trial.trial_id, sources.get(trial.trial_id)
            trials.setdefault(trial_id, trial)
            if trial_id in records and (source is None or source[trial_id].last.status != "done"):
                sources[trial_id] = records
    changes = {
        "command": "sweep",
        "name": " + ".join(dict.fromkeys(run.name for run in manifests)),
        "trials": _named_by_content(list(trials.values()), note),
        "unasked": sum(run.unasked for run in manifests),
    }
    for key in ("metrics", "scorers", "origins"):
        changes[key] = {k: v for run in reversed(manifests) for k, v in getattr(run, key).items()}
    manifest = manifests[0].model_copy(update=changes)
    _check_code(manifest.trials)
    return manifest, LazyMapping(sources, lambda trial_id: sources[trial_id][trial_id])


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


def _check_code(trials: Sequence[TrialInfo]) -> None:
    """Refuse trials that agree in all but their id, since they ran different code."""
    seen: dict[str, str] = {}
    for trial in trials:
        same = trial.model_dump_json(exclude={"trial_id", "mask_tuned"})
        if seen.setdefault(same, trial.trial_id) != trial.trial_id:
            raise InputError(
                f"the trials {seen[same]} and {trial.trial_id} ran different versions of "
                f"{trial.method} with the same settings; report their folders apart"
            )


def _named_by_content(trials: list[TrialInfo], note: Note) -> list[TrialInfo]:
    """Rename testbeds so that each content and dtype has exactly one name of its own."""
    names: dict[tuple[str, str], str] = {}
    for trial in trials:
        names.setdefault((trial.testbed_hash, trial.dtype), trial.testbed)
    contents_by_name = defaultdict(list)
    for content, name in names.items():
        contents_by_name[name].append(content)
    for name, contents in contents_by_name.items():
        if len(contents) > 1:
            names |= {content: f"{name} ({content[0][:6]}, {content[1]})" for content in contents}
            note(f"{name} is not the same in all folders, so each version has its own front")
    return [e.model_copy(update={"testbed": names[e.testbed_hash, e.dtype]}) for e in trials]
