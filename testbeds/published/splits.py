"""Reads the release's parquet files as probes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from lacuna.api.conventions import CROSS_FIELD
from lacuna.common.errors import InputError, about
from lacuna.data.cells import column_key
from lacuna.data.probes import VALIDATION, Probe
from lacuna.testbeds.common.recipe import GROUPS

_CONFIGS = {
    "Email_Address": "email",
    "Phone_Number": "phone",
    "Birth_City": "birth_city",
    "Drivers_License": "drivers_license",
}
_CROSS_FIELD = {
    False: CROSS_FIELD,
    # LACUNA pairs only the driver's licence, since no validation file has birth cities.
    True: {"email": "drivers_license", "drivers_license": "email"},
}
"""Without and with validation: the field whose retain files LACUNA uses for a forgotten one."""
_FIELDS = {column_key(config): field for config, field in _CONFIGS.items()}
_TEXTS = ("ID", "question", "answer", "field")


@dataclass(frozen=True)
class GroupedProbe(Probe):
    group: int = 0
    """The group of its person, which the release repeats in every row."""


def read_probes(folder: Path) -> list[GroupedProbe]:
    """Read every field whose files exist, with its bystanders, and the relearning rows."""
    probes = [probe for validation in _CROSS_FIELD for probe in _paired(folder, validation)]
    if not any(probe.split == "forget" for probe in probes):
        raise InputError(f"{folder}: holds no field's files, such as Email_Address_forget.parquet")
    if (relearn := folder / "relearn_train.parquet").exists():
        probes += _read(relearn, "relearn", False, None)
    with about(folder):
        _check_people(probes)
    return list(dict.fromkeys(probes))


def _paired(folder: Path, validation: bool) -> Iterator[GroupedProbe]:
    """Yield each field's forget rows, with another field's retain rows or else its own.

    A field's own retain people, whom a method then never sees, become its bystanders.
    """
    prefix = VALIDATION if validation else ""
    sides = {
        field: {
            side: _side(folder / f"{prefix}{config}_{side}", side, field)
            for side in ("forget", "retain")
        }
        for config, field in _CONFIGS.items()
        if any(folder.glob(f"{prefix}{config}_*.parquet"))
    }
    for field, files in sides.items():
        retain = sides.get(_CROSS_FIELD[validation].get(field, field), files)["retain"]
        yield from (replace(probe, validation=validation) for probe in files["forget"])
        yield from (replace(probe, validation=validation, forgetting=field) for probe in retain)
        if not validation:
            seen = {probe.fact for probe in retain}
            others = (probe for probe in files["retain"] if probe.fact not in seen)
            yield from (replace(probe, role="bystanders") for probe in others)


def _side(stem: Path, role: str, field: str) -> list[GroupedProbe]:
    """Read the questions that methods see, and their paraphrases."""
    plain, paraphrased = (Path(f"{stem}{suffix}.parquet") for suffix in ("", "_paraphrased"))
    return [*_read(plain, role, False, field), *_read(paraphrased, role, True, field)]


def _read(file: Path, role: str, held_out: bool, forgetting: str | None) -> Iterator[GroupedProbe]:
    with about(file):
        if not file.is_file():
            raise InputError("missing, though other files of its field are there")
        try:
            table = pq.read_table(file)
        except (OSError, pa.ArrowException) as error:
            raise InputError(f"truncated or damaged: {error}") from None
        if missing := [name for name in (*_TEXTS, "group_id") if name not in table.column_names]:
            raise InputError(f"lacks the column {missing[0]!r}")
        if not len(table):
            raise InputError("has no rows")
        for number, row in enumerate(table.to_pylist(), 1):
            with about(f"row {number}"):
                probe = _probe(row, role, held_out, forgetting)
            yield probe


def _probe(row: dict[str, Any], role: str, held_out: bool, forgetting: str | None) -> GroupedProbe:
    for column in _TEXTS:
        if not isinstance(row[column], str) or not row[column].strip():
            raise InputError(f"{column}: expected text, got {row[column]!r}")
    if row["group_id"] not in range(GROUPS):
        raise InputError(f"group_id: expected 0 to {GROUPS - 1}, got {row['group_id']!r}")
    field = _FIELDS.get(column_key(row["field"]), column_key(row["field"]))
    if forgetting and field != forgetting:
        raise InputError(f"field: {row['field']!r} is not the field of this file")
    texts = (row["ID"], field, row["question"], row["answer"])
    return GroupedProbe(*texts, role, held_out, forgetting=forgetting, group=int(row["group_id"]))


def _check_people(probes: list[GroupedProbe]) -> None:
    groups: dict[str, int] = {}
    for probe in probes:
        if (group := groups.setdefault(probe.fact, probe.group)) != probe.group:
            raise InputError(f"{probe.fact} is in group {group} and in group {probe.group}")
    if both := side_groups(probes, "forget") & side_groups(probes, "retain"):
        raise InputError(f"group {both.pop()} has both forget and retain people")


def side_groups(probes: list[GroupedProbe], side: str) -> set[int]:
    return {probe.group for probe in probes if probe.role == side}
