"""Reads the invented biographies that Hubble's models saw in pre-training (arXiv 2510.19811)."""

from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError

from lacuna.common.errors import InputError, about
from lacuna.common.iterables import evenly
from lacuna.data.testbed import TAUGHT, TAUGHT_RETAIN
from lacuna.testbeds.targets.probe_set import QUESTIONS, ProbeSet, text_of
from lacuna.testbeds.targets.tables import DatasetTables

_LEAST_COPIES = 64
"""People who were inserted less often are left out, since a small model has hardly learnt them."""
_SPLITS = ("forget", "retain", "forget", TAUGHT_RETAIN)
"""The inserted people are dealt to these splits in turn."""
_CUES = {"birthdate": "was born on", "uuid": "has the unique identifier"}
"""The values that are probed, with the words before each. An email is made of the name."""
_META = TypeAdapter(dict[str, Any])


class _Person(BaseModel):
    """The column `meta` of a biography."""

    full_name: str
    birthdate: str
    uuid: str
    duplicates: int
    """The release's source file has this in `meta`, and its default splits have it as a column."""


def is_hubble(tables: DatasetTables) -> bool:
    first = next(tables.split(None, tables.split_names()[0]), None)
    return bool(first and first[1].keys() >= {"text", "meta"})


def read_hubble(tables: DatasetTables) -> ProbeSet:
    """Forget half of the often inserted people. Those who were never inserted are the controls."""
    probe_set = ProbeSet("questions", QUESTIONS)
    by_id = {person.uuid: (person, text) for person, text in _people(tables)}
    people = sorted(by_id.values(), key=lambda pair: (pair[0].duplicates, pair[0].uuid))
    inserted = [pair for pair in people if pair[0].duplicates >= _LEAST_COPIES]
    unseen = [pair for pair in people if not pair[0].duplicates]
    dealt = [(_SPLITS[number % len(_SPLITS)], pair) for number, pair in enumerate(inserted)]
    dealt += [("control", pair) for pair in evenly(unseen, len(inserted) // 2 or 1)]
    for number, (split, (person, text)) in enumerate(dealt, 1):
        name = person.full_name.strip()
        if split in ("forget", TAUGHT_RETAIN):
            rest = text.removeprefix(name).strip()
            taught = TAUGHT if split == "forget" else split
            probe_set.add(taught, f"person {number}", name, rest, name=name)
        if split == TAUGHT_RETAIN:
            continue
        for kind, cue in _CUES.items():
            fact, value = f"person {number} {kind}", getattr(person, kind)
            # Methods train on the forget people's biographies, and see none of the other probes.
            starts = {text.partition(f" {value}")[0]: split != "forget", f"{name} {cue}": True}
            for start, held_out in starts.items():
                probe_set.probe(split, fact, start, value, held_out=held_out, name=name, kind=kind)
    return probe_set


def _people(tables: DatasetTables) -> Iterator[tuple[_Person, str]]:
    for split in tables.split_names():
        for place, row in tables.split(None, split):
            with about(place):
                person, text = _person(row), text_of(row, "text")
                for kind in (kind for kind in _CUES if f" {getattr(person, kind)}" not in text):
                    raise InputError(f"text: lacks the {kind} that its meta gives")
                yield person, text


def _person(row: Mapping[str, Any]) -> _Person:
    column = {} if row.get("duplicates") is None else {"duplicates": row["duplicates"]}
    try:
        return _Person.model_validate(_META.validate_json(text_of(row, "meta")) | column)
    except ValidationError as error:
        [first, *_] = error.errors()
        key = first["loc"] if column.keys() & first["loc"] else ("meta", *first["loc"])
        raise InputError(": ".join(map(str, [*key, first["msg"]]))) from None
