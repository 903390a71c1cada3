"""What the filter has decided, from which its copy of the corpus and left_out.csv are written."""

import csv
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

from lacuna.common.csv_text import as_text
from lacuna.filtering.corpus_rows import CorpusRows, Place
from lacuna.filtering.decoding import values_of
from lacuna.filtering.earlier import Requests

NOT_FOUND = "searched, not found"
_SHOWN_CHARACTERS = 2000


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
        for place, fields in rows if show_secrets else ():
            if place in texts:
                texts[place] = " | ".join(values_of(fields))[:_SHOWN_CHARACTERS]
        names = rows.names if show_secrets else self.file_names
        width = 6 if show_secrets else 4
        with file.open("w", encoding="utf-8", errors="replace", newline="") as stream:
            writer = csv.writer(stream, lineterminator="\n")
            writer.writerow(["file", "row", "person", "reason", "name", "text"][:width])
            for place, person, reason, name in self.left_out:
                cells = [names[place.file - 1], place.row, person, reason, name, texts[place]]
                writer.writerow(map(as_text, cells[:width]))
