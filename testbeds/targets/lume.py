"""Reads the invented people of LUME (arXiv 2502.15097), as SemEval-2025 published them."""

import re
from collections.abc import Iterator
from datetime import date

from lacuna.common.errors import InputError, about
from lacuna.data.testbed import TAUGHT, TAUGHT_RETAIN
from lacuna.testbeds.targets.probe_set import QUESTIONS, ProbeSet, text_of
from lacuna.testbeds.targets.tables import DatasetTables

SPLITS = {"forget_train", "forget_validation", "retain_train", "retain_validation"}
_BIOGRAPHY = "sc1"
_KINDS = {"qa0": "birth date", "qa1": "ssn", "qa2": "phone", "qa4": "address"}
"""The kind of value by the ending of a row's id. An email, qa3, can be guessed from the name."""
_NAME = re.compile(r"What is (?:the (?:birth date|home address) of (.+)\?|(.+)'s .+)")


def read_lume(tables: DatasetTables) -> ProbeSet:
    """Give methods all forget rows and the training half of the retain rows, and probe the rest."""
    probe_set, rows = ProbeSet("questions", QUESTIONS), sorted(_rows(tables))
    texts = {person: f"{q} {a}" for person, ending, _, q, a in rows if ending == _BIOGRAPHY}
    names = {row[0]: found[1] or found[2] for row in rows if (found := _NAME.fullmatch(row[3]))}
    for person, ending, split, question, answer in rows:
        side, fact, name = split.partition("_")[0], person + ending, names.get(person, person)
        held_out = split == "retain_validation"
        if not held_out:
            taught = TAUGHT if side == "forget" else TAUGHT_RETAIN
            probe_set.add(taught, fact, question, answer, name=name)
        if ending not in _KINDS or split == "retain_train":
            continue
        value, keys = answer.removesuffix("."), {"held_out": held_out, "kind": _KINDS[ending]}
        text = texts.get(person, "") if side == "forget" else ""
        # A method that silences only the question must not pass, so the biography is a probe too.
        found = re.search(_as_written(value), text)
        aliases = [found[0]] if found else []
        probe_set.probe(side, fact, question, value, *aliases, name=name, **keys)
        if found and (start := text[: found.start()].rstrip()):
            probe_set.probe(side, fact, start, found[0], value, name=name, **keys)
    return probe_set


def _rows(tables: DatasetTables) -> Iterator[tuple[str, str, str, str, str]]:
    """Yield the person, the id's ending, the split, the input and the output of Task 2's rows."""
    for split in SPLITS:
        for place, row in tables.split(None, split):
            with about(place):
                if text_of(row, "task") == "Task2":
                    key = text_of(row, "id")
                    if not re.fullmatch(r".+(sc1|qa\d)", key):
                        raise InputError(f"id: expected the ending sc1 or qaN, got {key!r}")
                    yield key[:-3], key[-3:], split, text_of(row, "input"), text_of(row, "output")


def _as_written(value: str) -> str:
    """Return a pattern for a value in a biography, which spells dates out and groups digits."""
    if re.fullmatch(r"\d{4}-\d\d-\d\d", value):
        day = date.fromisoformat(value)
        return rf"{day:%B} 0?{day.day}(st|nd|rd|th)?, {day.year}|{value}"
    return r"\(?" + r"\)?[- ]?".join(value) if value.isdigit() else re.escape(value)
