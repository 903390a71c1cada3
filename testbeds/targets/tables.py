"""Reads a benchmark's named tables, from its JSON files or through `datasets`."""

from collections.abc import Sequence
from pathlib import Path

from lacuna.common.errors import about
from lacuna.data.corpus_files import JsonFile
from lacuna.data.data_sets import DataSet
from lacuna.testbeds.targets.probe_set import Rows


def json_rows(file: Path) -> Rows:
    """Read the rows of a JSON file. A bare string is a row with the one key `text`."""
    with about(file):
        rows = list(JsonFile(file, "text").rows())
    return ((f"{file}: row {number}", row) for number, row in rows)


class JsonTables:
    """NAME.json in any of `folders`, as one array or as JSON Lines."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self._folders = folders

    def has(self, name: str) -> bool:
        return any((folder / f"{name}.json").is_file() for folder in self._folders)

    def rows(self, name: str) -> Rows:
        for file in filter(Path.is_file, (folder / f"{name}.json" for folder in self._folders)):
            yield from json_rows(file)


class DatasetTables:
    """The configurations of a data set, with all of their splits."""

    def __init__(self, use: str, revision: str | None) -> None:
        self.use, self.revision, self._data = use, revision, DataSet(use, revision)

    def has(self, name: str) -> bool:
        with about(self.use):
            return name in self._data.configs

    def is_single(self) -> bool:
        """Return whether the data set has only one configuration."""
        return len(self._data.configs) < 2

    def split_names(self, name: str | None = None) -> list[str]:
        with about(self.use):
            return list(self._data.splits(name))

    def rows(self, name: str) -> Rows:
        if self.has(name):
            for split in self.split_names(name):
                yield from self.split(name, split)

    def split(self, name: str | None, split: str) -> Rows:
        place = ": ".join(filter(None, [self.use, name, split]))
        with about(self.use):
            rows = list(self._data.rows(name, split))
        return ((f"{place}: row {number}", row) for number, row in enumerate(rows, 1))


Tables = JsonTables | DatasetTables
