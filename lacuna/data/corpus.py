"""Reads a corpus from a file, a folder or a data set on the Hub. It reads all, or it refuses."""

import json
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from lacuna.common.errors import InputError, about
from lacuna.common.files import files_in, user_path
from lacuna.common.settings import Name, Settings
from lacuna.data.corpus_files import TABLES, TEXTS, CorpusFile, Piece, Rows, corpus_file, write_rows
from lacuna.data.data_sets import DataSet
from lacuna.data.text_files import format_of, reading

ABOUT_THE_DATA = re.compile(
    r"(readme|licen[cs]e)(\.\w+)?|dataset_(infos?|dict)\.json|state\.json", re.IGNORECASE
)
_CARD_WITH_SPLITS = re.compile(rb"---.*?^(configs|dataset_info):.*?^---", re.DOTALL | re.MULTILINE)


class TextSource(Settings):
    """Where a corpus is."""

    use: Name
    """A text file, a data file, a folder of either, or a data set's id."""
    config: Name | None = None
    """The data set's configuration."""
    split: Name | None = None
    """The split to read. The default is `train` of a data set, and all of a plain folder."""
    revision: Name | None = None
    """The data set's revision on the Hub."""
    column: Name = "text"
    """The column that holds the documents."""


@dataclass(frozen=True)
class _Split(CorpusFile):
    """A split of a data set, which counts as one file of JSON Lines."""

    data: DataSet
    source: TextSource
    partly: bool

    @property
    def is_all_rows(self) -> bool:
        return False

    def rows(self) -> Rows:
        split = self.source.split or "train"
        return enumerate(self.data.rows(self.source.config, split, lazily=self.partly), 1)

    def copy(self, target: Path, without: Collection[int]) -> None:
        kept = (row for number, row in self.rows() if number not in without)
        write_rows(target, (json.dumps(r, ensure_ascii=False, default=str) + "\n" for r in kept))


class Corpus:
    """The files of a source, whose text it yields in pieces. It counts what it has read.

    `unit` says what a row of a text file is. With `partly`, the reader may stop early, so a data
    set is streamed and not downloaded.
    """

    def __init__(
        self, source: TextSource, base: Path, unit: str = "file", *, partly: bool = False
    ) -> None:
        self.source, self.path, self.documents = source, locate(source.use, base), 0
        path = self.path
        self.is_folder = path.is_dir() and not (source.config or _has_card(path))
        """Whether it is a folder of plain files, and no data set."""
        self.paths, self.left_out = _chosen(path, source.split) if self.is_folder else ([], [])
        if path.exists() and not path.is_dir():
            self.paths = [path]
        folder = path if self.is_folder else path.parent
        self.files = {
            file.relative_to(folder).as_posix(): corpus_file(file, source.column, unit)
            for file in self.paths
        }
        """The readers, by their files' paths within the corpus."""
        if not (self.paths or self.is_folder):
            data = DataSet(str(path.resolve()) if path.exists() else source.use, source.revision)
            split = _Split(Path(data.use), source.column, data, source, partly)
            self.files = {f"{source.split or 'train'}.jsonl": split}

    def __iter__(self) -> Iterator[Piece]:
        self.documents = 0
        for file in self.files.values():
            with about(file.path), reading():
                for text, last in file.pieces():
                    self.documents += last
                    yield text, last

    def summary(self) -> str:
        """Say how much has been read, and what was left out."""
        files = _counted(len(self.paths), "file")
        place = files if self.paths else f"the split {self.source.split or 'train'}"
        summary = f"{self.source.use}: read {_counted(self.documents, 'document')} from {place}"
        if self.left_out:
            summary += f", and left out {', '.join(file.name for file in self.left_out[:5])}"
        return f"{summary} and more" if len(self.left_out) > 5 else summary


def _counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def _chosen(folder: Path, split: str | None) -> tuple[list[Path], list[Path]]:
    """Return a folder's files of a split, and the others, such as those that describe a table."""
    files = data = files_in(folder)
    if any(format_of(file) in TABLES for file in files):
        data = [file for file in files if not ABOUT_THE_DATA.fullmatch(file.name)]
    if split:
        named = re.compile(rf"(.*/)?{re.escape(split)}([/.].*|[-_]\d.*)", re.IGNORECASE)
        of_split = [f for f in data if named.fullmatch(f.relative_to(folder).as_posix())]
        if not of_split and split != "train":
            raise InputError(f"{folder}: has no file or folder that is called {split!r}")
        data = of_split or data
    for file in data:
        if format_of(file) not in (*TABLES, *TEXTS):
            advice = "save its text as .txt, or move it out of the folder"
            raise InputError(f"{file}: is of no known kind of text or table; {advice}")
    return data, sorted(set(files) - set(data))


def locate(use: str, base: Path) -> Path:
    """Return `use` as a path from `base`. It need not exist if it can be a data set's id."""
    path = user_path(use, base)
    is_path = format_of(path) in (".txt", ".md", ".yaml", ".yml", *TABLES) or use[0] in "./~"
    if is_path and not path.exists():
        raise InputError(f"{path}: there is no such file")
    return path


def _has_card(folder: Path) -> bool:
    """Return whether a folder's README.md lists its splits, as that of a data set does."""
    card = folder / "README.md"
    return card.is_file() and bool(_CARD_WITH_SPLITS.match(card.read_bytes()))
