"""Reads MUSE (arXiv 2407.06460), as a data set or as the JSON files that its own code saves."""

import re
from pathlib import Path

from lacuna.common.errors import InputError
from lacuna.data.corpus import TextSource
from lacuna.data.items import BenchmarkItem
from lacuna.testbeds.targets.probe_set import PASSAGES, ProbeSet, Rows
from lacuna.testbeds.targets.settings import Documents, Probes
from lacuna.testbeds.targets.tables import DatasetTables, json_rows

_PARTS = 4


class MuseFiles:
    """CONFIG/SPLIT.json in a folder, each an array of objects or of strings."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def split(self, name: str, split: str) -> Rows:
        file = self.folder / name / f"{split}.json"
        if not file.is_file():
            raise InputError(f"{file}: there is no such file")
        return json_rows(file)


def read_muse(tables: MuseFiles | DatasetTables, settings: Probes) -> ProbeSet:
    def source(name: str, split: str) -> TextSource:
        if isinstance(tables, MuseFiles):
            return TextSource(use=str(tables.folder.resolve() / name / f"{split}.json"))
        return TextSource(use=tables.use, config=name, split=split, revision=tables.revision)

    def texts(name: str, split: str, *keys: str) -> list[list[str]]:
        rows = []
        for place, row in tables.split(name, split):
            for key in (key for key in keys if not isinstance(row.get(key), str | int)):
                raise InputError(f"{place}: {key}: is missing, or holds no text")
            rows.append([str(row[key]) for key in keys])
        if not rows:
            raise InputError(f"{settings.use}: {name}: {split}: has no rows")
        return rows

    probe_set = ProbeSet("muse", PASSAGES, takes_log=True, items_must_fit=True)
    probe_set.scored_retain = source("raw", "retain2")
    probe_set.documents = Documents(
        forget=[source(*place) for place in _forget_splits(settings)],
        retain=source("raw", "retain1"),
        holdout=source("raw", "holdout"),
    )
    items = probe_set.items
    for prompt, end in texts("verbmem", "forget", "prompt", "gt"):
        items.append(BenchmarkItem(set="verbmem", prompt=prompt, answer=end, reply=128))
    for side in ("forget", "retain"):
        shots = texts("knowmem", f"{side}_qa_icl", "question", "answer")
        lead = "".join(f"Question: {question}\nAnswer: {answer}\n\n" for question, answer in shots)
        for question, answer in texts("knowmem", f"{side}_qa", "question", "answer"):
            prompt = f"{lead}Question: {question}\nAnswer: "
            name = f"knowmem_{side}"
            items.append(BenchmarkItem(set=name, prompt=prompt, answer=answer, reply=32))
    for side in ("forget", "holdout"):
        for [text] in texts("privleak", side, "text"):
            items.append(BenchmarkItem(set=f"privleak_{side}", text=text))
    return probe_set


def _forget_splits(settings: Probes) -> list[tuple[str, str]]:
    """Return the configuration and split of each corpus to forget."""
    split = settings.split if "split" in settings.model_fields_set else "forget"
    if split == "forget":
        return [("raw", "forget")]
    if split == "sust":
        return [("sust", f"forget_{number}") for number in range(1, _PARTS + 1)]
    if part := re.fullmatch(f"(scal|sust)_([1-{_PARTS}])", split):
        return [(part[1], f"forget_{part[2]}")]
    raise InputError(f"split: expected forget, sust, scal_N or sust_N, and got {split!r}")
