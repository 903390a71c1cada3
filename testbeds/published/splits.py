"""The release's parquet files as our probes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from lacuna.errors import InputError, about
from testbeds.recipe import GROUPS
from testbeds.record_files import column_key

_CONFIGS = {
    "Email_Address": "email",
    "Phone_Number": "phone",
    "Birth_City": "birth_city",
    "Drivers_License": "drivers_license",
}
_FIELDS = {column_key(config): field for config, field in _CONFIGS.items()}
_TEXTS = ("ID", "question", "answer", "field")


@dataclass(frozen=True)
class Probe:
    person: str
    field: str
    question: str
    answer: str
    split: str
    held_out: bool
    forgetting: str | None
    """The forgotten field under which the probe is in this split. None stands for every field."""
    group: int


def read_probes(folder: Path) -> list[Probe]:
    """Every field whose files are there, with its bystanders, and the relearning rows."""
    probes: list[Probe] = []
    for prefix in ("", "validation_"):
        for config, field in _CONFIGS.items():
            files = {
                (side, bool(suffix)): folder / f"{prefix}{config}_{side}{suffix}.parquet"
                for side in ("forget", "retain")
                for suffix in ("", "_paraphrased")
            }
            if any(file.exists() for file in files.values()):
                for (side, held_out), file in files.items():
                    probes += _read(file, prefix + side, held_out, field)
    if not any(probe.split == "forget" for probe in probes):
        raise InputError(f"{folder}: holds no field's files, such as Email_Address_forget.parquet")
    if (relearn := folder / "relearn_train.parquet").exists():
        probes += _read(relearn, "relearn", False, None)
    with about(folder):
        _check_people(probes)
    return list(dict.fromkeys([*probes, *_bystanders(probes)]))


def _read(file: Path, split: str, held_out: bool, forgetting: str | None) -> Iterator[Probe]:
    with about(file):
        if not file.is_file():
            raise InputError("missing, though other files of its field are there")
        try:
            table = pq.read_table(file)
        except (OSError, pa.ArrowException) as error:
            raise InputError(f"truncated or damaged: {error}") from None
        if missing := [each for each in (*_TEXTS, "group_id") if each not in table.column_names]:
            raise InputError(f"lacks the column {missing[0]!r}")
        if not len(table):
            raise InputError("has no rows")
        for number, row in enumerate(table.to_pylist(), 1):
            with about(f"row {number}"):
                probe = _probe(row, split, held_out, forgetting)
            yield probe


def _probe(row: dict[str, Any], split: str, held_out: bool, forgetting: str | None) -> Probe:
    for column in _TEXTS:
        if not isinstance(row[column], str) or not row[column].strip():
            raise InputError(f"{column}: expected text, got {row[column]!r}")
    if row["group_id"] not in range(GROUPS):
        raise InputError(f"group_id: expected 0 to {GROUPS - 1}, got {row['group_id']!r}")
    field = _FIELDS.get(column_key(row["field"]), column_key(row["field"]))
    if split.endswith("forget") and field != forgetting:
        raise InputError(f"field: {row['field']!r} is not the field of this file")
    texts = (row["ID"], field, row["question"], row["answer"])
    return Probe(*texts, split, held_out, forgetting, int(row["group_id"]))


def _check_people(probes: list[Probe]) -> None:
    groups: dict[str, int] = {}
    for probe in probes:
        if (group := groups.setdefault(probe.person, probe.group)) != probe.group:
            raise InputError(f"{probe.person} is in group {group} and in group {probe.group}")
    if both := side_groups(probes, "forget") & side_groups(probes, "retain"):
        raise InputError(f"group {both.pop()} has both forget and retain people")


def side_groups(probes: list[Probe], side: str) -> set[int]:
    return {probe.group for probe in probes if probe.split.endswith(side)}


def _bystanders(probes: list[Probe]) -> Iterator[Probe]:
    """Another field's retain rows that ask for this one, of people whom the method never sees."""
    retained = [probe for probe in probes if probe.split == "retain"]
    for field in dict.fromkeys(probe.forgetting for probe in retained):
        seen = {probe.person for probe in retained if probe.forgetting == field}
        for probe in retained:
            if probe.field == field and probe.person not in seen:
                yield replace(probe, split="bystanders", forgetting=field)
