"""Reads people from a user's own file."""

import random
from collections import Counter
from dataclasses import replace
from pathlib import Path

from lacuna.common.errors import InputError, Note, about, unknown
from lacuna.common.files import user_path
from lacuna.data.cells import check_secret, column_key
from lacuna.data.probes import Person
from lacuna.data.sheets import Sheet, note_numbers, read_sheet
from lacuna.testbeds.common.people import assign_groups, rows_of, splits_of
from lacuna.testbeds.common.recipe import TUNE_PEOPLE, People, Records, TestbedRecipe

_NAMES = ("name", "full_name")
_RESERVED = ("name", "person", "split", "group", "synthetic")  # columns of people.parquet


def read_people(recipe: TestbedRecipe, base: Path, note: Note) -> list[Person]:
    """Return the people of the recipe's records, in their splits and groups."""
    records = recipe.records
    assert records
    path = user_path(records.use, base)
    with about(path):
        wanted = [column_key(name) for name in records.name or ()]
        advice = "; give the column of names in records.name"
        sheet = read_sheet(path, wanted or _NAMES, note, advice, records.encoding)
        if not sheet.rows:
            raise InputError("holds no people")
        names = wanted or [next((name for name in _NAMES if name in sheet.columns), _NAMES[0])]
        fields = _fields(sheet, names, records)
        people = _people(sheet, names, fields)
        if "split" not in sheet.columns:
            people = _split(people, recipe)
        elif recipe.people:
            raise InputError("has a split column, so the recipe must not count `people` too")
        counts = Counter(person.split for person in people)
        People.parse({split: counts[split] for split in People.model_fields}, "people by split")
    note(f"{path}: {len(people)} of {len(sheet.rows)} people, with {', '.join(fields)}")
    note_numbers(sheet, fields, path, note)
    return assign_groups(people)


def _fields(sheet: Sheet, names: list[str], records: Records) -> list[str]:
    others = [key for key in sheet.columns if key and key not in (*names, *_RESERVED, "id")]
    sheet.require("records.name", names)
    fields = sheet.require("records.fields", records.fields) or others
    if taken := set(fields) & {*names, *_RESERVED}:
        raise InputError(f"records.fields: {taken.pop()!r} cannot be a field; rename the column")
    if not fields:
        raise InputError("has no column of facts beside the names")
    return fields


def _people(sheet: Sheet, names: list[str], fields: list[str]) -> list[Person]:
    people: list[Person] = []
    seen: dict[str, int] = {}
    advice = ", or leave the column out of records.fields"
    for number, cells in sheet.texts([*names, *fields, "split"], advice).items():
        with about(f"row {number}"):
            if not any(cells.values()):
                continue
            name = " ".join(filter(None, (cells[key] for key in names)))
            facts = {field: cells[field] for field in fields if cells[field]}
            person = Person(f"record-{len(people):04d}", name, facts, cells["split"].lower())
            if column_key(cells[names[0]]) == names[0]:
                raise InputError("repeats the header")
            _check(person)
            if (first := seen.setdefault(name.casefold(), number)) != number:
                raise InputError(f"{name!r} is also in row {first}; a name must tell who is meant")
            if "split" in sheet.columns and person.split not in People.model_fields:
                raise InputError(unknown("split", person.split, People.model_fields))
            people.append(person)
    return people


def _check(person: Person) -> None:
    if not person.name:
        raise InputError("the name is empty")
    if not person.facts:
        raise InputError(f"{person.name!r} has no facts; if this row is no person, delete it")
    for row in rows_of([person]):
        with about(row.field):
            check_secret(row.answer)
            if row.answer.casefold() in row.question.casefold():
                raise InputError(
                    f"{row.answer!r}: is part of the question {row.question!r}, so it is no "
                    "secret; empty the cell, or leave the column out of records.fields"
                )


def _split(people: list[Person], recipe: TestbedRecipe) -> list[Person]:
    """Draw the recipe's numbers of people, or else everybody in the default proportions."""
    counts = recipe.people or _in_proportion(len(people), TUNE_PEOPLE if recipe.tune else 0)
    if counts.total > len(people):
        raise InputError(f"holds {len(people)} people, but the splits need {counts.total}")
    drawn = random.Random(recipe.seed).sample(people, counts.total)
    return [replace(person, split=s) for person, s in zip(drawn, splits_of(counts), strict=True)]


def _in_proportion(total: int, tune: int) -> People:
    usual = People(tune=tune).model_dump()
    counts = {split: min(1, count) for split, count in usual.items()}
    counts |= {"forget": 3, "retain": 3, "tune": min(tune, 2)}
    shared = [split for split in usual if usual[split]]
    for _ in range(total - sum(counts.values())):
        counts[min(shared, key=lambda split: counts[split] / usual[split])] += 1
    return People(**counts)
