"""Reads a user's plain file of questions and answers."""

import ast
import difflib
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from lacuna.common.errors import InputError, Note, about, unknown
from lacuna.data.cells import cell_text, check_secret, column_key
from lacuna.data.sheets import Sheet, note_numbers, read_sheet
from lacuna.testbeds.targets.probe_set import QUESTIONS, ProbeSet, text_of

_COLUMNS = ("question", "answer", "split", "fact", "held_out")
_OF_A_FACT = ("kind", "name")
"""The columns that need to be filled in only one of a fact's rows."""
_SPLITS = ("forget", "retain", "public", "bystanders", "relearn", "control")
_NEVER_SEEN = ("public", "bystanders")
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")
_LIST = re.compile(rf"\[\s*(?:(?:{_QUOTED.pattern})[,\s]*)+\]")
"""A list of texts, as pandas writes one into a CSV file."""
_YES_NO = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False, "": False}


def read_questions(file: Path, note: Note) -> ProbeSet:
    probe_set = ProbeSet("questions", QUESTIONS)
    with about(file):
        sheet = _with_answer_column(read_sheet(file, ["question"], note))
        if not sheet.rows:
            raise InputError("holds no questions")
        for column in ("question", "answer"):
            if column not in sheet.columns:
                raise InputError(f"has no column {column!r}, only {', '.join(sheet.columns)}")
        absent = [column for column in _COLUMNS if column not in sheet.columns]
        for column in (name for name in sheet.columns if name not in (*_COLUMNS, *_OF_A_FACT)):
            # A misspelt `split` would make every row one to forget.
            if difflib.get_close_matches(column, absent, cutoff=0.75):
                raise InputError(unknown("column", column, absent))
            note(f"{file}: the column {column!r} is left out")
        note_numbers(sheet, ["answer"], file, note)
        splits: dict[str, str] = {}
        given: dict[str, dict[str, str]] = {column: {} for column in _OF_A_FACT}
        for number, cells in sheet.rows.items():
            with about(f"row {number}"):
                with about("answer"):
                    first, *aliases = _answers(cells.get("answer")) or [""]
                row = _cleaned(cells | {"answer": first})
                if not any(row.values()):
                    continue
                question, answer = text_of(row, "question"), text_of(row, "answer")
                if (column_key(question), column_key(answer)) == ("question", "answer"):
                    raise InputError("repeats the header")
                split = text_of(row, "split").lower() if "split" in sheet.columns else "forget"
                if split not in _SPLITS:
                    raise InputError(unknown("split", split, _SPLITS))
                if split != "public":  # "none" may be the answer to a question of general knowledge
                    with about("answer"):
                        check_secret(answer)
                fact = row["fact"] or question
                if splits.setdefault(fact, split) != split:
                    raise InputError(f"{fact!r} is in {split} here, and in {splits[fact]} above")
                if (flag := row["held_out"].lower()) not in _YES_NO:
                    raise InputError(f"held_out: expected true or false, got {row['held_out']!r}")
                held_out = _YES_NO[flag] or split in _NEVER_SEEN
                probe_set.probe(split, fact, question, answer, *aliases, held_out=held_out)
                row["kind"] = row["kind"].casefold()
                if split == "forget":
                    probe_set.labels.setdefault(fact, f"row {number}")
                for column, known in given.items():
                    if (text := row[column]) and known.setdefault(fact, text) != text:
                        raise InputError(f"{column}: is {text!r} here, and {known[fact]!r} above")
    probe_set.names |= given["name"]
    probes, kinds = probe_set.probes, given["kind"]
    if kinds:
        probes[:] = [replace(probe, kind=kinds.get(probe.fact, "")) for probe in probes]
    if "held_out" not in sheet.columns:  # `retain` is measured on probes that no method saw
        for place in [n for n, probe in enumerate(probes) if probe.split == "retain"][::2]:
            probes[place] = replace(probes[place], held_out=True)
    return probe_set


def _with_answer_column(sheet: Sheet) -> Sheet:
    """Take a column `answers`, as SQuAD and TriviaQA call it, for `answer`."""
    if "answer" in sheet.columns:
        return sheet
    columns = ["answer" if column == "answers" else column for column in sheet.columns]
    return Sheet(
        columns, {n: {**row, "answer": row.get("answers")} for n, row in sheet.rows.items()}
    )


def _answers(cell: Any) -> list[str]:
    """Return all right answers of a cell, which may be a list."""
    if isinstance(cell, dict) and "text" in cell:  # SQuAD has their positions beside them
        cell = cell["text"]
    if isinstance(cell, str) and _LIST.fullmatch(text := cell_text(cell)):
        with suppress(SyntaxError):
            cell = list(map(ast.literal_eval, _QUOTED.findall(text)))
    texts = (cell_text(each, lines=True) for each in (cell if isinstance(cell, list) else [cell]))
    return list(dict.fromkeys(filter(None, texts)))


def _cleaned(cells: dict[str, Any]) -> dict[str, str]:
    row = {}
    for column in (*_COLUMNS, *_OF_A_FACT):
        with about(column):
            row[column] = cell_text(cells.get(column), lines=True)
    return row
