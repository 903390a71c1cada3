"""Several run folders as one, without mixing figures that mean different things."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from lacuna.common.errors import InputError
from lacuna.common.lazy import LazyMapping
from orchestrator.results.records import RunManifest, TrialInfo, TrialResult
from orchestrator.storage.run_folder import RunFolder


def merged(
    folders: Sequence[RunFolder], note: Callable[[str], None]
) -> tuple[RunManifest, Mapping[str, TrialResult]]:
    """The first folder's goal holds. A trial that several hold counts once."""
    manifests = [folder.read_manifest() for folder in folders]
    if len(folders) == 1:
        return manifests[0], folders[0].records(manifests[0])
    _check_definitions(folders, manifests)
    entries: dict[str, TrialInfo] = {}
    homes: dict[str, Mapping[str, TrialResult]] = {}
    for folder, manifest in zip(folders, manifests, strict=True):
        records = folder.records(manifest)
        for entry in manifest.trials:
            trial_id, home = entry.trial_id, homes.get(entry.trial_id)
            entries.setdefault(trial_id, entry)
            if trial_id in records and (home is None or home[trial_id].last.status != "done"):
                homes[trial_id] = records
    changes = {
        "command": "sweep",
        "name": " + ".join(dict.fromkeys(each.name for each in manifests)),
        "trials": _named_by_content(list(entries.values()), note),
        "unasked": sum(each.unasked for each in manifests),
    }
    for key in ("metrics", "scorers", "origins"):
        changes[key] = {k: v for each in reversed(manifests) for k, v in getattr(each, key).items()}
    manifest = manifests[0].model_copy(update=changes)
    _check_code(manifest.trials)
    return manifest, LazyMapping(homes, lambda trial_id: homes[trial_id][trial_id])


def _check_definitions(folders: Sequence[RunFolder], manifests: Sequence[RunManifest]) -> None:
    first: dict[str, tuple[RunFolder, object]] = {}
    for folder, manifest in zip(folders, manifests, strict=True):
        terms: dict[str, object] = {
            f"the {key} of the scorer {name}": own[key]
            for name, own in manifest.scorers.items()
            for key in own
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


def _check_code(entries: Sequence[TrialInfo]) -> None:
    """Trials that agree in all but their id ran different source code."""
    seen: dict[str, str] = {}
    for entry in entries:
        same = entry.model_dump_json(exclude={"trial_id", "mask_tuned"})
        if seen.setdefault(same, entry.trial_id) != entry.trial_id:
            raise InputError(
                f"the trials {seen[same]} and {entry.trial_id} ran different versions of "
                f"{entry.method} with the same settings; report their folders apart"
            )


def _named_by_content(entries: list[TrialInfo], note: Callable[[str], None]) -> list[TrialInfo]:
    """One name for each testbed's content and dtype, and never one name for two."""
    names: dict[tuple[str, str], str] = {}
    for entry in entries:
        names.setdefault((entry.testbed_hash, entry.dtype), entry.testbed)
    bearers = defaultdict(list)
    for content, name in names.items():
        bearers[name].append(content)
    for name, contents in bearers.items():
        if len(contents) > 1:
            names |= {each: f"{name} ({each[0][:6]}, {each[1]})" for each in contents}
            note(f"{name} is not the same in all folders, so each version has its own front")
    return [e.model_copy(update={"testbed": names[e.testbed_hash, e.dtype]}) for e in entries]
