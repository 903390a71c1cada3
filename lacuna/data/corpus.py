"""Reads a corpus from a file, a folder or a data set on the Hub. It reads all, or it refuses."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from lacuna.common.errors import InputError, about
from lacuna.common.files import files_in, user_path
from lacuna.common.iterables import batched
from lacuna.common.settings import Name, Settings
from lacuna.data.corpus_files import TABLES, TEXTS, Piece, Rows, read_file, texts_of
from lacuna.data.data_sets import DataSet
from lacuna.data.text_files import format_of

ABOUT_THE_DATA = re.compile(
    r"(readme|licen[cs]e)(\.\w+)?|dataset_(infos?|dict)\.json|state\.json", re.IGNORECASE
)
_CARD_WITH_SPLITS = re.compile(rb"---.*?^(configs|dataset_info):.*?^---", re.DOTALL | re.MULTILINE)
logger = logging.getLogger(__name__)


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


@dataclass
class Corpus:
    """The text of a source, in pieces. It counts what it has read."""

    source: TextSource
    base: Path
    partly: bool = False
    """Whether the reader may stop early, so that a data set is streamed and not downloaded."""
    documents: int = 0
    files: list[Path] = field(default_factory=list)
    left_out: list[Path] = field(default_factory=list)

    def __iter__(self) -> Iterator[Piece]:
        self.documents = 0
        for text, last in self._pieces():
            self.documents += last
            yield text, last

    def summary(self) -> str:
        """Say how much has been read, and what was left out."""
        files = f"{len(self.files):,} file{'s' * (len(self.files) > 1)}"
        place = files if self.files else f"the split {self.source.split or 'train'}"
        names = ", ".join(file.name for file in self.left_out[:5])
        rest = f", and left out {names}{' and more' * (len(self.left_out) > 5)}" if names else ""
        documents = f"{self.documents:,} document{'s' * (self.documents != 1)}"
        return f"{self.source.use}: read {documents} from {place}{rest}"

    def data_set(self) -> DataSet | None:
        """Return the corpus as a data set, unless it is plain files."""
        source, path = self.source, locate(self.source.use, self.base)
        if path.exists() and not (path.is_dir() and (source.config or _has_card(path))):
            return None
        return DataSet(str(path.resolve()) if path.exists() else source.use, source.revision)

    def rows_of(self, data: DataSet) -> Rows:
        rows = data.rows(self.source.config, self.source.split or "train", lazily=self.partly)
        return enumerate(rows, 1)

    def find_files(self) -> list[Path]:
        path = locate(self.source.use, self.base)
        self.files = self._chosen(path) if path.is_dir() else [path]
        return self.files

    def _pieces(self) -> Iterator[Piece]:
        column = self.source.column
        if data := self.data_set():
            with about(data.use):
                yield from ((text, True) for text in texts_of(self.rows_of(data), column))
            return
        for file in self.find_files():
            yield from read_file(file, column, logger.warning)

    def _chosen(self, folder: Path) -> list[Path]:
        """Return a folder's files, without those that only describe its tables."""
        files = data = files_in(folder)
        if any(format_of(file) in TABLES for file in files):
            data = [file for file in files if not ABOUT_THE_DATA.fullmatch(file.name)]
        if split := self.source.split:
            named = re.compile(rf"(.*/)?{re.escape(split)}([/.].*|[-_]\d.*)", re.IGNORECASE)
            of_split = [f for f in data if named.fullmatch(f.relative_to(folder).as_posix())]
            if not of_split and split != "train":
                raise InputError(f"{folder}: has no file or folder that is called {split!r}")
            data = of_split or data
        for file in data:
            if format_of(file) not in (*TABLES, *TEXTS):
                advice = "save its text as .txt, or move it out of the folder"
                raise InputError(f"{file}: is of no known kind of text or table; {advice}")
        self.left_out = sorted(set(files) - set(data))
        return data


def read_passages(
    text: TextSource, base: Path, encode: Callable[[str], Iterable[int]], end: int, length: int
) -> Iterator[list[int]]:
    """Yield the text in passages of `length` tokens. The token `end` parts the documents."""
    path = locate(text.use, base)
    ends = [] if path.is_file() and format_of(path) not in TABLES else [end]
    pieces = (
        chain(encode(piece), ends if last else [])
        for piece, last in Corpus(text, base, partly=True)
    )
    return (p for p in batched(chain.from_iterable(pieces), length) if len(p) == length)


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
