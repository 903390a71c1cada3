"""Reads the list of people to forget, and finds each of them in the records."""

import difflib
from collections.abc import Iterator, Sequence
from pathlib import Path

from lacuna.common.errors import InputError, Note, about
from lacuna.data.cells import cell_text, column_key
from lacuna.data.corpus_files import TABLES, reading
from lacuna.data.sheets import Advice, read_sheet
from lacuna.data.text_files import format_of, read_text
from lacuna.testbeds.targets.deletion.records import ID, NAME_KEYS, Person, name_key, name_of

_MOST_ERRORS = 5


def read_list(file: Path, people: Sequence[Person], note: Note) -> list[Person]:
    """Return the listed people. An entry is a name, an id, a personal value or `row N`."""
    kinds = list(dict.fromkeys(kind for person in people for kind in person.values))
    with reading(file):
        entries = dict(_entries(file, kinds, note))
        if not entries:
            raise InputError("lists nobody")
    meant: dict[str, list[Person]] = {name_key(entry): [] for entry in entries.values()}
    for person in people:
        given, _, family = person.name.rpartition(" ")
        names = person.name, f"{family} {given}", person.id, person.key
        for key in {*map(name_key, (*names, *person.values.values()))} & meant.keys() - {""}:
            meant[key].append(person)
    unclear = [(n, entry) for n, entry in entries.items() if len(meant[name_key(entry)]) != 1]
    errors = [
        f"{file}: row {number}: {_unclear(entry, meant[name_key(entry)], people)}"
        for number, entry in unclear[:_MOST_ERRORS]
    ]
    if errors:
        more = len(unclear) - len(errors)
        raise InputError("\n".join([*errors, *[f"and {more:,} more"] * bool(more)]))
    return sorted({person for (person,) in meant.values()}, key=lambda person: person.row)


def _entries(file: Path, kinds: list[str], note: Note) -> Iterator[tuple[int, str]]:
    headings = [ID, *NAME_KEYS, *kinds]
    if format_of(file) in TABLES:
        for number, cells in read_sheet(file, None, headings, note, Advice()).rows.items():
            with about(f"row {number}"):
                row = {key: cell_text(cells[key]) for key in headings if key in cells}
                entry = row.get(ID) or name_of(row) or next(filter(None, row.values()), "")
                if not entry:
                    raise InputError("has no name or id")
            yield number, entry
        return
    for number, line in enumerate(read_text(file, note).splitlines(), 1):
        with about(f"row {number}"):
            entry = cell_text(line)
        is_comment = entry.startswith("#") and not entry[1:2].isdigit()
        if entry and not is_comment and not (number == 1 and column_key(entry) in headings):
            yield number, entry


def _unclear(entry: str, meant: Sequence[Person], people: Sequence[Person]) -> str:
    if meant:
        labels = " and ".join(person.label for person in meant[:_MOST_ERRORS])
        example = meant[0].id or meant[0].key
        return (
            f"{entry!r} fits {labels} of the records; list the id or the row, such as {example!r}"
        )
    texts = (text for p in people for text in (p.name, p.id, *p.values.values()))
    known = {text.casefold(): text for text in texts}
    near = difflib.get_close_matches(entry.casefold(), known, n=1, cutoff=0.7)
    return f"{entry!r} is not in the records" + (
        f"; did you mean {known[near[0]]!r}?" if near else ""
    )
