"""Several run folders as one, without mixing figures that mean different things."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from lacuna.common.errors import InputError
from lacuna.common.lazy import Lazy
from orchestrator.results.records import Entry, Index, Record
from orchestrator.storage.run_folder import RunFolder


def merged(
    folders: Sequence[RunFolder], note: Callable[[str], None]
) -> tuple[Index, Mapping[str, Record]]:
    """The first folder's goal holds. A trial that several hold counts once."""
    indexes = [folder.read_index() for folder in folders]
    if len(folders) == 1:
        return indexes[0], folders[0].records(indexes[0])
    _check_definitions(folders, indexes)
    entries: dict[str, Entry] = {}
    homes: dict[str, Mapping[str, Record]] = {}
    for folder, index in zip(folders, indexes, strict=True):
        records = folder.records(index)
        for entry in index.trials:
            trial_id, home = entry.trial_id, homes.get(entry.trial_id)
            entries.setdefault(trial_id, entry)
            if trial_id in records and (home is None or home[trial_id].last.status != "done"):
                homes[trial_id] = records
    changes = {
        "command": "sweep",
        "name": " + ".join(dict.fromkeys(each.name for each in indexes)),
        "trials": _named_by_content(list(entries.values()), note),
        "unasked": sum(each.unasked for each in indexes),
    }
    for key in ("metrics", "scorers", "origins"):
        changes[key] = {k: v for each in reversed(indexes) for k, v in getattr(each, key).items()}
    index = indexes[0].model_copy(update=changes)
    _check_code(index.trials)
    return index, Lazy(homes, lambda trial_id: homes[trial_id][trial_id])


def _check_definitions(folders: Sequence[RunFolder], indexes: Sequence[Index]) -> None:
    first: dict[str, tuple[RunFolder, object]] = {}
    for folder, index in zip(folders, indexes, strict=True):
        terms: dict[str, object] = {
            f"the {key} of the scorer {name}": own[key]
            for name, own in index.scorers.items()
            for key in own
        }
        if attacks := sorted(name for name in index.metrics if name.endswith("_resurfacing")):
            terms["the attacks behind resurfacing"] = attacks
        for term, value in terms.items():
            other, theirs = first.setdefault(term, (folder, value))
            if theirs != value:
                raise InputError(
                    f"{other} and {folder} differ in {term}, so their figures cannot share a "
                    f"report: {theirs} against {value}"
                )


def _check_code(entries: Sequence[Entry]) -> None:
    """Trials that agree in all but their id ran different source code."""
    seen: dict[str, str] = {}
    for entry in entries:
        same = entry.model_dump_json(exclude={"trial_id", "mask_tuned"})
        if seen.setdefault(same, entry.trial_id) != entry.trial_id:
            raise InputError(
                f"the trials {seen[same]} and {entry.trial_id} ran different versions of "
                f"{entry.method} with the same settings; report their folders apart"
            )


def _named_by_content(entries: list[Entry], note: Callable[[str], None]) -> list[Entry]:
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
