"""Reads a corpus as rows that each have a place, and writes a copy without some of them."""

import json
import logging
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from lacuna.common.errors import InputError, about
from lacuna.common.files import file_stamps
from lacuna.common.iterables import group_by
from lacuna.data.corpus import ABOUT_THE_DATA, Corpus, TextSource, locate
from lacuna.data.corpus_files import TABLES, reading
from lacuna.data.text_files import format_of
from lacuna.filtering.formats import CorpusFile, Fields, corpus_file
from lacuna.filtering.settings import COLUMN, SEPARATOR

logger = logging.getLogger(__name__)


class Place(NamedTuple):
    file: int
    """The file's number, counted from 1 in the order of the paths."""
    row: int


class CorpusRow(NamedTuple):
    place: Place
    fields: Fields


class CorpusRows:
    """The rows of a file, a folder or a data set. `unit` says what a text file's documents are."""

    def __init__(self, source: TextSource, base: Path, unit: str | None) -> None:
        self.corpus, self._path = Corpus(source, base), locate(source.use, base)
        self._data_set = self.corpus.data_set()
        self.is_folder = self._path.is_dir() and not self._data_set
        self.names = [f"{source.split or 'train'}.jsonl"]
        """The files' paths within the corpus. A data set counts as one file."""
        self._files: list[CorpusFile] = []
        paths = [] if self._data_set else self.corpus.find_files()
        self._stamps = file_stamps(paths)
        if self._data_set:
            return
        folder = self._path if self.is_folder else self._path.parent
        self.names = [path.relative_to(folder).as_posix() for path in paths]
        texts = [path for path in paths if format_of(path) not in TABLES]
        of_texts = None if (unit or "").startswith(COLUMN) else unit
        if len(texts) == 1 and not of_texts:
            choices = (
                f"line, paragraph, file, or {SEPARATOR}TEXT for a line such as --- between two"
            )
            cause = "is plain text, which does not say where a document ends"
            raise InputError(f"{texts[0]}: {cause}; set --document to {choices}")
        if of_texts and not texts:
            raise InputError(f"--document {unit}: is for text files, and {source.use} has none")
        self._files = [
            corpus_file(p, source.column, of_texts or "file", logger.warning) for p in paths
        ]

    def __iter__(self) -> Iterator[CorpusRow]:
        self.corpus.documents = 0
        for row in self._rows():
            self.corpus.documents += 1
            yield row

    def _rows(self) -> Iterator[CorpusRow]:
        if self._data_set:
            with about(self._data_set.use):
                rows = self.corpus.rows_of(self._data_set)
                yield from (CorpusRow(Place(1, number), fields) for number, fields in rows)
        for index, file in enumerate(self._files, 1):
            with reading(file.path):
                yield from (CorpusRow(Place(index, number), row) for number, row in file.rows())

    def where(self, place: Place) -> str:
        """Name a row in an error."""
        file = self._files[place.file - 1].path if self._files else self.corpus.source.use
        return f"{file}: row {place.row}"

    def copy(self, folder: Path, without: Collection[Place], skipped: Collection[int]) -> Path:
        """Write the corpus to `folder`, and return what stands for it there: a file or the folder.

        The files with the `skipped` numbers are not written at all, since their names tell.
        """
        folder.mkdir()
        if self._data_set:
            with (folder / self.names[0]).open("w", encoding="utf-8") as sink:
                for row in (row for row in self if row.place not in without):
                    sink.write(json.dumps(row.fields, ensure_ascii=False, default=str) + "\n")
        by_file = group_by(without, lambda place: place.file)
        for number, (name, file) in enumerate(zip(self.names, self._files, strict=False), 1):
            rows = {place.row for place in by_file.get(number, ())}
            is_gone = rows and file.unit == "file" and type(file) is CorpusFile
            if number in skipped or is_gone:
                continue
            (target := folder / name).parent.mkdir(parents=True, exist_ok=True)
            if rows or not file.is_all_rows:
                with reading(file.path):
                    file.copy(target, rows)
            else:
                shutil.copyfile(file.path, target)
        if file_stamps(self.corpus.files) != self._stamps:
            raise InputError(f"{self._path}: has changed since it was searched; run this again")
        # `datasets` needs these files to load a folder that it has saved.
        for path in self.corpus.left_out:
            if path.suffix == ".json" and ABOUT_THE_DATA.fullmatch(path.name):
                (target := folder / path.relative_to(self._path)).parent.mkdir(exist_ok=True)
                shutil.copyfile(path, target)
        return folder if self.is_folder else folder / self.names[0]
