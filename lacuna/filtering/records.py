"""Reads a table of people and their personal values, as other systems export it."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from lacuna.common.errors import InputError, Note, about
from lacuna.common.iterables import group_by
from lacuna.data.cells import check_secret, column_key, is_placeholder
from lacuna.data.sheets import Sheet, note_numbers, read_sheet
from lacuna.evaluation.matching import is_date, is_distinctive, plain_words
from lacuna.filtering.settings import Records

_OWNERS = ["customer", "user", "client", "patient", "member", "employee", "student", "person"]
_OWNERS += ["account", "contact"]


def _headings(*names: str) -> list[str]:
    """Return each heading as `first_name` and as `firstname`, which is what `FirstName` becomes."""
    return list(dict.fromkeys(form for name in names for form in (name, name.replace("_", ""))))


_WHOLE = _headings("name", "full_name", *(f"{owner}_name" for owner in _OWNERS if owner != "user"))
_GIVEN = _headings("first_name", "given_name", "forename", "first")
_MIDDLE = _headings("middle_name")
_FAMILY = _headings("last_name", "surname", "family_name", "last")
NAME_HEADINGS = [*_WHOLE, *_GIVEN, *_MIDDLE, *_FAMILY]
ID_HEADINGS = _headings("id", *(f"{o}_{end}" for o in _OWNERS for end in ("id", "no", "number")))
_USER_NAME = re.compile(r"user_?name|login|handle|nick|alias|screen_?name")
_OF_OTHERS = re.compile(
    r"(^|_)(referr|manager|supervisor|spouse|partner|parent|guardian|emergency|agent)|_(by|kin)($|_)"
)
_OTHER_NAME = re.compile(
    r"(legal|birth|maiden|former|previous|married|preferred|display|other|original|nick)\w*name"
    r"|alias(es)?|(also_)?known_as|aka"
)
_WHOLE_NUMBER = re.compile(r"(\+?\d+)\.0")
_TITLES = {"mr", "mrs", "ms", "miss", "mx", "dr", "prof", "professor", "sir", "dame", "rev"}
_TITLES |= {"herr", "frau", "mme", "mlle", "madame", "monsieur", "senor", "senora", "sra", "mister"}
TITLES = frozenset({*_TITLES, "doctor"})
_SUFFIXES = {"jr", "sr", "ii", "iii", "iv", "phd", "md", "dds", "dvm", "esq", "mba", "cpa", "obe"}
_YEAR = re.compile(r"\b(19|20)\d\d\b")
_FURTHER = "__"
"""Parts a column's heading from the number of a person's further value in that column."""


@dataclass(frozen=True, eq=False)
class Person:
    key: str
    """What results call this person, such as `row 7`."""
    rows: tuple[int, ...]
    """Their rows' numbers in the records, as a spreadsheet or an editor shows them."""
    names: tuple[str, ...]
    """Their names, each with the surname last and without a title."""
    ids: tuple[str, ...]
    values: dict[str, str]
    """Their personal values. `column_of` returns the column for each key."""
    identifiers: dict[str, str]
    """Those of the values that could point to this person in a text."""
    other_names: tuple[str, ...] = ()
    """Names from further columns, such as a maiden name."""

    @property
    def all_names(self) -> tuple[str, ...]:
        return self.names + self.other_names

    @property
    def name(self) -> str:
        return next(iter(self.names), "")

    @property
    def label(self) -> str:
        """What the page calls this person. An id that could tell who they are is left out."""
        own = next(iter(self.ids), "")
        has_name = any(word in own.casefold() for word in plain_words(self.name) if len(word) > 1)
        is_long_number = is_distinctive(own) and not any(map(str.isalpha, own))
        telling = "@" in own or has_name or is_long_number
        return f"{self.key}, id {own}" if own and not telling else self.key


class Columns(NamedTuple):
    """The columns of a table that say who a row is about."""

    name: list[str]
    id: str | None

    @classmethod
    def of(cls, headings: Collection[str], settings: Records) -> "Columns":
        """Take the columns that the settings name, or else those with the usual headings."""
        whole, given, middle, family = (
            [key for key in usual if key in headings][:1]
            for usual in (_WHOLE, _GIVEN, _MIDDLE, _FAMILY)
        )
        name = [*(given or whole), *middle, *family] if family else whole or given
        if (named := list(map(column_key, settings.name or ()))) and {*named} <= {*headings}:
            name = named
        ids = [column_key(settings.id or ""), *ID_HEADINGS]
        return cls(name, next((key for key in ids if key in headings), None))

    def name_in(self, row: dict[str, str]) -> str:
        parts: list[str] = []
        for part in filter(None, map(row.get, self.name)):
            if not (parts and f" {name_key(parts[-1])}".endswith(f" {name_key(part)}")):
                parts.append(part)  # `Name` may already end with the `Surname`
        return plain_name(" ".join(parts))


def in_order(people: Iterable[Person]) -> list[Person]:
    """Sort people by their rows, since a set of them has no order that lasts."""
    return sorted(people, key=lambda person: (person.rows, person.key))


def column_of(key: str) -> str:
    return key.partition(_FURTHER)[0]


def as_typed(text: str) -> str:
    """Undo what pandas does to the whole numbers of a column that has a gap."""
    return number[1] if (number := _WHOLE_NUMBER.fullmatch(text)) else text


def name_key(text: str) -> str:
    """Return a name or a value without case, accents and punctuation."""
    return " ".join(plain_words(text))


def plain_name(name: str) -> str:
    """Turn `Tarn, Dr. William, Jr.` into `William Tarn`."""
    parts = [part.split() for part in name.split(",")]
    while len(parts) > 1 and all(_is_among(word, _SUFFIXES) for word in parts[-1]):
        parts.pop()
    for words in parts:
        while len(words) > 1 and _is_among(words[0], TITLES):
            del words[0]
        while len(words) > 1 and _is_among(words[-1], _SUFFIXES):
            del words[-1]
    return " ".join(word for words in [*parts[1:], parts[0]] for word in words)


def _is_among(word: str, words: Collection[str]) -> bool:
    return word.casefold().replace(".", "") in words


def usual_headings(settings: Records) -> list[str]:
    """Return the headings by which a table's header is told from any title above it."""
    given = filter(None, [*(settings.name or ()), settings.id])
    return [*map(column_key, given), *NAME_HEADINGS, *ID_HEADINGS, "email"]


def read_records(file: Path, settings: Records, note: Note) -> list[Person]:
    """Return the people of a table. By default every column but the name and id holds values."""
    with about(file):
        advice = "; give the headings with --name-columns and --id-column"
        sheet = read_sheet(file, usual_headings(settings), note, advice)
        columns, kinds = _columns(sheet, settings)
        of_names = [key for key in sheet.columns if key in _WHOLE or _OTHER_NAME.fullmatch(key)]
        wanted = {*columns.name, columns.id, *kinds, *of_names}
        read = [key for key in sheet.columns if key in wanted]
        texts = sheet.texts(read, ", or leave the column out of `columns`")
        rows = {number: _values(number, row) for number, row in texts.items()}
    note_numbers(sheet, kinds, file, note)
    if unread := [key for key in sheet.columns if key not in wanted]:
        note(f"{file}: these columns are neither searched for nor tested: {', '.join(unread)}")
    names = {number: columns.name_in(row) for number, row in rows.items()}
    ids = {number: row.get(columns.id or "", "") for number, row in rows.items()}
    known = {text for text in (*names.values(), *ids.values()) if not text.isdecimal()} - {""}
    own_kinds = [kind for kind in kinds if not _OF_OTHERS.search(kind)]
    further = [key for key in of_names if key not in columns.name]
    identifiers = {
        number: {
            kind: row[kind]
            for kind in own_kinds
            if _identifies(kind, row[kind]) and (row[kind] == ids[number] or row[kind] not in known)
        }
        for number, row in rows.items()
    }

    def person(numbers: list[int]) -> Person:
        values = numbered_values({kind: [rows[n][kind] for n in numbers] for kind in kinds})
        pointing = {value for n in numbers for value in identifiers[n].values()}
        return Person(
            f"row {numbers[0]}",
            tuple(numbers),
            _distinct([names[n] for n in numbers]),
            _distinct([ids[n] for n in numbers]),
            values,
            {key: value for key, value in values.items() if value in pointing},
            _other_names(names[numbers[0]], [rows[n][k] for n in numbers for k in further]),
        )

    return list(map(person, _rows_by_person(names, ids, identifiers)))


def _columns(sheet: Sheet, settings: Records) -> tuple[Columns, list[str]]:
    """Return the columns of the name and the id, and those of the personal values."""
    sheet.require("name", settings.name)
    sheet.require("id", settings.id and [settings.id])
    chosen = sheet.require("columns", settings.columns)
    columns = Columns.of(sheet.columns, settings)
    if not columns.name:
        found = ", ".join(sheet.columns)
        raise InputError(f"has no column 'name', only {found}; give it with --name-columns")
    if not settings.name and columns.name[-1] in _GIVEN:
        advice = "give all columns of a name with --name-columns, the surname last"
        raise InputError(f"has {columns.name[-1]!r}, but no column of surnames; {advice}")
    others = [
        key for key in sheet.columns if key not in (*NAME_HEADINGS, *columns.name, columns.id)
    ]
    return columns, chosen or others


def _values(number: int, texts: dict[str, str]) -> dict[str, str]:
    row = {}
    for key, text in texts.items():
        try:
            is_empty = is_placeholder(text) and key not in (*_GIVEN, *_FAMILY)
            row[key] = "" if is_empty else as_typed(text)
            if key not in NAME_HEADINGS:
                check_secret(row[key])
        except InputError as error:
            raise InputError(f"row {number}: {key}: {error}") from None
    return row


def _identifies(kind: str, value: str) -> bool:
    if is_distinctive(value):
        return not (_YEAR.search(value) and is_date(value))
    return len(value) > 3 and bool(_USER_NAME.search(kind))


def _other_names(name: str, cells: Sequence[str]) -> tuple[str, ...]:
    """Return the names in further columns. One word may replace the given name or the surname."""
    words, others = name.split(), []
    for other in (plain_name(each) for cell in cells for each in cell.split(";") if each.strip()):
        is_whole = " " in other or not words
        others += [other] if is_whole else [f"{words[0]} {other}", f"{other} {words[-1]}"]
    return _distinct([other for other in others if other != name])


def _distinct(texts: Sequence[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, texts)))


def numbered_values(cells: dict[str, list[str]]) -> dict[str, str]:
    """Give each of a person's values a key of its own."""
    return {
        kind if number == 1 else f"{kind}{_FURTHER}{number}": value
        for kind, texts in cells.items()
        for number, value in enumerate(_distinct(texts), 1)
    }


def _rows_by_person(
    names: dict[int, str], ids: dict[int, str], identifiers: dict[int, dict[str, str]]
) -> list[list[int]]:
    """Join the rows that have one id, or one name and one email address.

    Otherwise a listed person's second account would count as somebody who stays. A father and his
    son may share a name and a phone, so other identifiers join only rows that have no id.
    """
    joined_to = {number: number for number in names}
    first_with: dict[tuple[str, ...], int] = {}

    def first_row(number: int) -> int:
        while joined_to[number] != number:
            number = joined_to[number]
        return number

    for number, name in names.items():
        marks: list[tuple[str, ...]] = [(ids[number],)] if ids[number] else []
        joining = (
            v for v in identifiers[number].values() if name and ("@" in v or not ids[number])
        )
        marks += [(name.casefold(), value.casefold()) for value in joining]
        for mark in marks:
            first, second = sorted(map(first_row, (first_with.setdefault(mark, number), number)))
            joined_to[second] = first
    return list(group_by(names, first_row).values())
