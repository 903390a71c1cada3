"""Reads the list of people to forget, and finds each of them in the records. It never guesses."""

import difflib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from lacuna.common.errors import InputError, Note, about
from lacuna.data.cells import cell_text, column_key
from lacuna.data.corpus_files import TABLES
from lacuna.data.sheets import read_sheet
from lacuna.data.text_files import format_of, lines_of
from lacuna.filtering.records import (
    Columns,
    Person,
    as_typed,
    column_of,
    in_order,
    name_key,
    plain_name,
    usual_headings,
)
from lacuna.filtering.settings import Records

_MOST_ERRORS = 5


class _Directory:
    """Looks people up by a name, an id, a row or one of their own identifiers."""

    def __init__(self, people: Sequence[Person], entries: set[str]) -> None:
        self._people = people
        wanted = {name_key(form) for entry in entries for form in (entry, plain_name(entry))} - {""}
        self._found: dict[tuple[str, str], set[Person]] = defaultdict(set)
        for person in people:
            for column, text in self._ways_to_name(person):
                if (key := name_key(text)) in wanted:
                    self._found[column, key].add(person)
                    self._found["", key].add(person)

    @staticmethod
    def _ways_to_name(person: Person) -> Iterator[tuple[str, str]]:
        for name in person.all_names:
            words = name.split()
            forms = name, f"{words[-1]} {' '.join(words[:-1])}", f"{words[0]} {words[-1]}"
            yield from (("name", form) for form in forms)
        yield from (("id", own) for own in person.ids)
        yield from (("row", f"row {row}") for row in person.rows)
        yield from ((column_of(key), value) for key, value in person.identifiers.items())

    def fitting(self, entry: str, column: str = "") -> set[Person]:
        """Return who has `entry` in a column, or by default in any."""
        keys = {name_key(entry), name_key(plain_name(entry))}
        return {person for key in keys for person in self._found.get((column, key), ())}

    def of_entry(self, entry: str) -> Person:
        return self._only(self.fitting(entry), entry)

    def of_line(self, line: str) -> Person | None:
        """Return the person of a line, or None for a comment. `#C-9` is an id, and no comment."""
        if not line.startswith(("# ", "##")):
            return self.of_entry(line)
        if self.fitting(line):
            raise InputError(f"{line!r} is a comment, but names somebody; delete the # or the line")
        return None

    def of_cells(self, cells: dict[str, str], others: Sequence[str]) -> Person:
        """Return the person on whom a row's name, id and identifiers agree."""
        if not cells:
            raise InputError("has no name or id")
        if list(cells) == ["name"]:  # a list from Python holds names and ids under this heading
            return self.of_entry(cells["name"])
        fits = {column: self.fitting(text, column) for column, text in cells.items()}
        if list(cells) == ["id"]:  # it may number the requests, beside names under any heading
            cells = cells | {repr(text): text for text in others if self.fitting(text, "name")}
            fits = {column: self.fitting(text, "name") for column, text in cells.items()} | fits
        if len(fits) > 1 and not set.intersection(*fits.values()):
            each = (f"{cells[c]!r} fits {_labels(fit) or 'nobody'}" for c, fit in fits.items())
            advice = "correct it, or rename a column that does not come from the records"
            raise InputError(f"its cells disagree: {', but '.join(each)}; {advice}")
        return self._only(set.intersection(*fits.values()), next(iter(cells.values())))

    def _only(self, meant: set[Person], entry: str) -> Person:
        if len(meant) > 1:
            first = in_order(meant)[0]
            example = next(iter(first.ids), first.key)
            advice = f"list the id or the row of each who is meant, such as {example!r}"
            raise InputError(f"{entry!r} fits {_labels(meant)} of the records; {advice}")
        if not meant:
            raise InputError(f"{entry!r} is not in the records{self._suggestion(entry)}")
        (person,) = meant
        words = [set(name_key(name).split()) for name in person.names]
        if not all(own & words[0] for own in words):
            rows = ", ".join(map(str, person.rows))
            cause = f"the rows {rows} of the records have one id, but different names"
            raise InputError(f"{entry!r}: {cause}; give the right column with --id-column")
        return person

    def _suggestion(self, entry: str) -> str:
        texts = (t for p in self._people for t in (*p.names, *p.ids, *p.identifiers.values()))
        known = {text.casefold(): text for text in texts}
        near = difflib.get_close_matches(entry.casefold(), known, n=1, cutoff=0.7)
        return f"; did you mean {known[near[0]]!r}?" if near else ""


def read_list(
    file: Path, people: Sequence[Person], records: Records, note: Note
) -> dict[Person, int]:
    """Map each listed person to their row in the list."""
    with about(file):
        if format_of(file) in TABLES:
            entries = _of_table(file, people, records, note)
        else:
            entries = _of_lines(file, people, records)
    listed: dict[Person, int] = {}
    errors: list[str] = []
    for number, find in entries.items():
        try:
            if person := find():
                listed.setdefault(person, number)
        except InputError as error:
            errors.append(f"{file}: row {number}: {error}")
        if len(errors) == _MOST_ERRORS:
            break
    if errors or not listed:
        raise InputError("\n".join(errors) or f"{file}: lists nobody")
    return listed


_Entries = dict[int, Callable[[], Person | None]]
"""Maps each row of a list to the call that finds its person."""


def _identifying_columns(people: Sequence[Person]) -> list[str]:
    return list(dict.fromkeys(column_of(key) for person in people for key in person.identifiers))


def _of_lines(file: Path, people: Sequence[Person], records: Records) -> _Entries:
    lines = {}
    for number, line in enumerate("".join(lines_of(file)).splitlines(), 1):
        with about(f"row {number}"):
            if name_key(entry := as_typed(cell_text(line))):
                lines[number] = entry
    headings = [*usual_headings(records), *_identifying_columns(people)]
    if lines and column_key(lines[min(lines)]) in headings:
        del lines[min(lines)]
    directory = _Directory(people, set(lines.values()))
    return {number: partial(directory.of_line, line) for number, line in lines.items()}


def _of_table(file: Path, people: Sequence[Person], records: Records, note: Note) -> _Entries:
    kinds = _identifying_columns(people)
    advice = "; add one, or save the list as a .txt file"
    sheet = read_sheet(file, [*usual_headings(records), *kinds], note, advice)
    columns = Columns.of(sheet.columns, records)
    read = [key for key in sheet.columns if key in (*columns.name, columns.id, *kinds)]
    rows = {}
    for number, typed in sheet.texts(read).items():
        row, stored = {key: as_typed(text) for key, text in typed.items()}, sheet.rows[number]
        cells = {"id": row.get(columns.id or ""), "name": columns.name_in(row)}
        cells |= {kind: row.get(kind) for kind in kinds}
        others = [cell for key, cell in stored.items() if key not in read and isinstance(cell, str)]
        rows[number] = {column: text for column, text in cells.items() if text}, others
    texts = {text for cells, others in rows.values() for text in (*cells.values(), *others)}
    directory = _Directory(people, texts)
    return {number: partial(directory.of_cells, *row) for number, row in rows.items()}


def _labels(people: set[Person]) -> str:
    return " and ".join(person.label for person in in_order(people)[:_MOST_ERRORS])
