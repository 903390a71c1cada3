"""Reads a benchmark's named tables, from its JSON files or through `datasets`."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from lacuna.common.errors import InputError, Note, about, describe
from lacuna.data.corpus import import_datasets
from lacuna.data.text_files import json_rows, read_text
from lacuna.testbeds.targets.probe_set import Rows


class JsonTables:
    """NAME.json in any of `folders`, as one array or as JSON Lines."""

    def __init__(self, folders: Sequence[Path], note: Note) -> None:
        self._folders, self._note = folders, note

    def has(self, name: str) -> bool:
        return any((folder / f"{name}.json").is_file() for folder in self._folders)

    def rows(self, name: str) -> Rows:
        for file in filter(Path.is_file, (folder / f"{name}.json" for folder in self._folders)):
            with about(file):
                rows = list(json_rows(read_text(file, self._note)))
            yield from ((f"{file}: row {number}", row) for number, row in rows)


class DatasetTables:
    """The configurations of a data set, with all of their splits."""

    def __init__(self, use: str, revision: str | None) -> None:
        self.use, self.revision = use, revision

    def _call(self, function: str, *arguments: Any, **options: Any) -> Any:
        datasets = import_datasets()

        datasets.disable_progress_bars()
        try:
            return getattr(datasets, function)(
                self.use, *arguments, revision=self.revision, **options
            )
        except Exception as error:  # each format and transport has errors of its own
            cause = describe(error).splitlines()[0]
            raise InputError(f"{self.use}: cannot be read as a data set: {cause}") from None

    @cached_property
    def _names(self) -> list[str]:
        return self._call("get_dataset_config_names")

    def has(self, name: str) -> bool:
        return name in self._names

    def rows(self, name: str) -> Rows:
        # Unless it is streamed, `datasets` keeps a copy of a user's own folder in its cache.
        options = {"streaming": Path(self.use).is_dir()}
        for split in self._call("load_dataset", name, **options).values() if self.has(name) else ():
            for number, row in enumerate(split, 1):
                yield f"{self.use}: {name}: row {number}", row

    def split(self, name: str, split: str) -> Rows:
        """Yield one split's rows. They are streamed, so that no other split is downloaded."""
        for number, row in enumerate(
            self._call("load_dataset", name, split=split, streaming=True), 1
        ):
            yield f"{self.use}: {name}: {split}: row {number}", row


Tables = JsonTables | DatasetTables
