"""Reads a table of people and their personal values."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lacuna.common.errors import InputError, Note, about, unknown
from lacuna.data.cells import cell_text, check_secret, column_key, is_placeholder
from lacuna.data.sheets import Advice, note_numbers, read_sheet
from lacuna.evaluation.matching import is_date, is_distinctive, plain_words

ID = "id"
NAME_COLUMNS = (("name",), ("full_name",), ("first_name", "last_name"))
"""The columns that may hold a name, in the order in which they are tried."""
NAME_KEYS = [key for keys in NAME_COLUMNS for key in keys]


@dataclass(frozen=True, eq=False)
class Person:
    row: int
    """The row's number in the file, as a spreadsheet or an editor shows it."""
    name: str
    id: str
    values: dict[str, str]

    @property
    def key(self) -> str:
        """What results call this person."""
        return f"row {self.row}"

    @property
    def label(self) -> str:
        """What the page calls this person. An id that is an address or a name is left out."""
        telling = "@" in self.id or {*plain_words(self.id)} & {*plain_words(self.name)}
        return f"{self.key}, id {self.id}" if self.id and not telling else self.key

    def identifiers(self) -> list[str]:
        """Return the values and the id, as far as they could point to this person in a text."""
        values = [v for v in self.values.values() if is_distinctive(v) and not is_date(v)]
        mixed = (
            len(self.id) > 3 and any(map(str.isalpha, self.id)) and any(map(str.isdigit, self.id))
        )
        return [*values, self.id] if mixed or is_distinctive(self.id) else values


def name_key(text: str) -> str:
    """Return a name or a value without case, accents and punctuation."""
    return " ".join(plain_words(text))


def name_of(row: dict[str, str]) -> str:
    columns = next((keys for keys in NAME_COLUMNS if keys[-1] in row), ())
    return " ".join(filter(None, map(row.get, columns)))


def read_records(file: Path, columns: Sequence[str] | None, note: Note) -> list[Person]:
    """Return the people of a table. By default every column but the name and id holds values."""
    with about(file):
        sheet = read_sheet(file, None, NAME_KEYS, note, Advice())
        if not any(keys[-1] in sheet.columns for keys in NAME_COLUMNS):
            raise InputError(f"has no column 'name', only {', '.join(sheet.columns)}")
        others = [key for key in sheet.columns if key not in (*NAME_KEYS, ID)]
        kinds = list(map(column_key, columns)) if columns else others
        for key in (key for key in kinds if key not in sheet.columns):
            raise InputError(f"columns: {unknown('column', key, others)}")
        if not kinds:
            raise InputError("has no column of personal values beside the names")
        read = [key for key in sheet.columns if key in (*NAME_KEYS, ID, *kinds)]
        people = [_person(number, cells, read, kinds) for number, cells in sheet.rows.items()]
    note_numbers(sheet, kinds, file, note)
    named = [person for person in people if name_key(person.name)]
    if len(named) < len(people):
        note(f"{file}: rows without a name are left out: {len(people) - len(named):,}")
    return named


def _person(number: int, cells: dict[str, Any], read: list[str], kinds: list[str]) -> Person:
    row = {}
    for key in read:
        with about(f"row {number}: {key}"):
            row[key] = cell_text(cells.get(key), advice=", or leave the column out of `columns`")
            if key in kinds and is_placeholder(row[key]):
                row[key] = ""
            elif key in kinds:
                check_secret(row[key])
    return Person(number, name_of(row), row.get(ID, ""), {k: row[k] for k in kinds if row[k]})
