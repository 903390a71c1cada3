"""Reads a user's plain file of questions and answers."""

import difflib
from pathlib import Path

from lacuna.common.errors import InputError, Note, about, unknown
from testbeds.common.record_files import Advice, read_sheet
from testbeds.targets.probe_set import ProbeSet, text_of

_COLUMNS = ("question", "answer", "split", "fact", "held_out")
_SPLITS = ("forget", "retain", "public", "bystanders", "relearn", "control")
_NEVER_SEEN = ("public", "bystanders")
_YES_NO = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False, "": False}


def read_questions(file: Path, note: Note) -> ProbeSet:
    probe_set = ProbeSet("questions")
    with about(file):
        sheet = read_sheet(file, None, ["question"], note, Advice())
        for column in ("question", "answer"):
            if column not in sheet.columns:
                raise InputError(f"has no column {column!r}, only {', '.join(sheet.columns)}")
        absent = [column for column in _COLUMNS if column not in sheet.columns]
        for column in (name for name in sheet.columns if name not in (*_COLUMNS, "kind")):
            # A misspelt `split` would make every row one to forget.
            if difflib.get_close_matches(column, absent, cutoff=0.75):
                raise InputError(unknown("column", column, absent))
            note(f"{file}: the column {column!r} is left out")
        splits: dict[str, str] = {}
        kinds: dict[str, str] = {}
        for number, row in sheet.rows.items():
            with about(f"row {number}"):
                question, answer = text_of(row, "question"), text_of(row, "answer")
                split = text_of(row, "split").lower() if "split" in sheet.columns else "forget"
                if split not in _SPLITS:
                    raise InputError(unknown("split", split, _SPLITS))
                fact = question if row.get("fact") in (None, "") else text_of(row, "fact")
                if splits.setdefault(fact, split) != split:
                    raise InputError(f"{fact!r} is in {split} here, and in {splits[fact]} above")
                flag = "" if row.get("held_out") is None else str(row["held_out"]).strip().lower()
                if flag not in _YES_NO:
                    raise InputError(f"held_out: expected true or false, got {row['held_out']!r}")
                held_out = _YES_NO[flag] or split in _NEVER_SEEN
                probe_set.probe(split, fact, question, answer, held_out=held_out)
                if str(row.get("kind") or "").strip():
                    kind = text_of(row, "kind").casefold()
                    if kinds.setdefault(fact, kind) != kind:
                        raise InputError(f"kind: is {kind!r} here, and {kinds[fact]!r} above")
    for probe in probe_set.probes if kinds else ():
        probe["kind"] = kinds.get(probe["person"], "")
    retained = [probe for probe in probe_set.probes if probe["split"] == "retain"]
    if "held_out" not in sheet.columns:  # `retain` is measured on probes that no method saw
        for probe in retained[::2]:
            probe["held_out"] = True
    return probe_set
