"""What the filter has decided, and the tables in the form of left_out.csv that state it."""

import csv
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

from lacuna.common.csv_text import as_text
from lacuna.common.errors import InputError, Note, about, unknown
from lacuna.data.sheets import read_sheet
from lacuna.filtering.corpus_rows import CorpusRows, Place
from lacuna.filtering.decoding import values_of
from lacuna.filtering.earlier import Requests

NOT_FOUND = "searched, not found"
_SHOWN_CHARACTERS = 2000

Places = dict[Place, set[tuple[str, str]]]
"""Maps each row to the persons and reasons that a user's table gives beside it, if any."""


class LeftOut(NamedTuple):
    """A row of the corpus with one reason for leaving it out."""

    place: Place
    person: str
    """The person's row in the records, `earlier`, or nothing if no search found anybody."""
    reason: str
    name: str


class Counts(BaseModel):
    """The numbers of documents. The near misses, the shared and the added ones are left out."""

    kept: int = 0
    left_out: int = 0
    near_misses: int = 0
    shared: int = 0
    """Those that also name somebody who stays."""
    added: int = 0
    restored: int = 0
    earlier_people: int = 0
    """The number of people of earlier requests, who were searched for too."""


class Outcome(BaseModel):
    counts: Counts
    left_out: list[LeftOut]
    file_names: list[str]
    """The names of the corpus's files, with a number for each that names a listed person."""
    dropped_files: list[int]
    """The numbers of the files that are left out whole, for the name in their path."""
    request: Requests
    """This request's people and rows, before the key is put over them."""

    def copy_corpus(self, rows: CorpusRows, folder: Path) -> Path:
        """Write the kept rows to a new folder, and return the file or folder to train on."""
        return rows.copy(folder, {row.place for row in self.left_out}, self.dropped_files)

    def write_left_out(self, file: Path, rows: CorpusRows, show_secrets: bool) -> None:
        texts = dict.fromkeys((row.place for row in self.left_out), "")
        if show_secrets:
            for place, fields in (row for row in rows if row.place in texts):
                texts[place] = " | ".join(values_of(fields))[:_SHOWN_CHARACTERS]
        names = rows.names if show_secrets else self.file_names
        width = 6 if show_secrets else 4
        with file.open("w", encoding="utf-8", errors="replace", newline="") as stream:
            writer = csv.writer(stream, lineterminator="\n")
            writer.writerow(["file", "row", "person", "reason", "name", "text"][:width])
            for place, person, reason, name in self.left_out:
                cells = [names[place.file - 1], place.row, person, reason, name, texts[place]]
                writer.writerow(map(as_text, cells[:width]))


def numbered_name(number: int) -> str:
    """Return what stands for a file whose own name would give somebody away."""
    return f"file {number}"


def read_places(file: Path, files: Sequence[str], note: Note) -> Places:
    """Read the rows that a user adds or restores. A corpus of one file needs no column `file`."""
    numbers = {as_text(name): number for number, name in enumerate(files, 1)}
    numbers |= {numbered_name(number): number for number in range(1, len(files) + 1)}
    if len(files) == 1:
        numbers[""] = 1
    places: Places = {}
    with about(file):
        sheet = read_sheet(file, ["row"], note)
        for line, cells in sheet.texts(["file", "row", "person", "reason"]).items():
            name, row, person, reason = cells.values()
            if name not in numbers:
                raise InputError(f"row {line}: file: {unknown('file', name, files, listed=False)}")
            if not row.isdecimal():
                raise InputError(f"row {line}: row: expected the number of a row, got {row!r}")
            reasons = places.setdefault(Place(numbers[name], int(row)), set())
            if reason:
                reasons.add((person, reason))
    return places
