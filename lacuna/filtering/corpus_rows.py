"""Reads a corpus as rows that each have a place, and writes a copy without some of them."""

import shutil
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from lacuna.common.errors import InputError, about
from lacuna.common.files import file_stamps
from lacuna.common.iterables import group_by
from lacuna.data.corpus import ABOUT_THE_DATA, Corpus, TextSource
from lacuna.data.corpus_files import Fields, TextFile
from lacuna.data.text_files import reading
from lacuna.filtering.settings import COLUMN, SEPARATOR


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
        of_texts = None if (unit or "").startswith(COLUMN) else unit
        self.corpus = Corpus(source, base, of_texts or "file")
        self.names, self._files = list(self.corpus.files), list(self.corpus.files.values())
        self._stamps = file_stamps(self.corpus.paths)
        texts = [file.path for file in self._files if isinstance(file, TextFile)]
        if len(texts) == 1 and not of_texts:
            units = f"line, paragraph, file, or {SEPARATOR}TEXT for a line such as --- between two"
            cause = "is plain text, which does not say where a document ends"
            raise InputError(f"{texts[0]}: {cause}; set --document to {units}")
        if of_texts and not texts:
            raise InputError(f"--document {unit}: is for text files, and {source.use} has none")

    def __iter__(self) -> Iterator[CorpusRow]:
        self.corpus.documents = 0
        for index, file in enumerate(self._files, 1):
            with about(file.path), reading():
                for number, fields in file.rows():
                    self.corpus.documents += 1
                    yield CorpusRow(Place(index, number), fields)

    def where(self, place: Place) -> str:
        """Name a row in an error."""
        return f"{self._files[place.file - 1].path}: row {place.row}"

    def copy(self, folder: Path, without: Collection[Place], skipped: Collection[int]) -> Path:
        """Write the corpus to `folder`, and return what stands for it there: a file or the folder.

        The files with the `skipped` numbers are not written at all, since their names tell.
        """
        folder.mkdir()
        corpus, by_file = self.corpus, group_by(without, lambda place: place.file)
        for number, (name, file) in enumerate(corpus.files.items(), 1):
            rows = {place.row for place in by_file.get(number, ())}
            if number in skipped or (rows and isinstance(file, TextFile) and file.unit == "file"):
                continue
            (target := folder / name).parent.mkdir(parents=True, exist_ok=True)
            if rows or not file.is_all_rows:
                with about(file.path), reading():
                    file.copy(target, rows)
            else:
                shutil.copyfile(file.path, target)
        if file_stamps(corpus.paths) != self._stamps:
            raise InputError(f"{corpus.path}: has changed since it was searched; run this again")
        # `datasets` needs these files to load a folder that it has saved.
        for path in corpus.left_out:
            if path.suffix == ".json" and ABOUT_THE_DATA.fullmatch(path.name):
                (target := folder / path.relative_to(corpus.path)).parent.mkdir(exist_ok=True)
                shutil.copyfile(path, target)
        return folder if corpus.is_folder else folder / self.names[0]
