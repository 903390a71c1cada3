"""Reads a data set through `datasets`, from a folder or from one commit on the Hub."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from lacuna.common.downloads import download
from lacuna.common.errors import InputError, describe, unknown

_CARD = "README.md"


def import_datasets() -> ModuleType:
    """Import `datasets`, which by default reports even a local file to its download counter."""
    os.environ.setdefault("HF_UPDATE_DOWNLOAD_COUNTS", "0")
    return import_module("datasets")


def commit_of(repository: str, revision: str | None) -> str:
    """Return the commit that a data set's revision stands for."""
    return download(repository, revision, [_CARD], "dataset")[1]


@dataclass(frozen=True)
class DataSet:
    """A data set whose files are downloaded before they are read, so that it works offline too."""

    use: str
    """A folder, or an id on the Hub."""
    revision: str | None = None

    @cached_property
    def configs(self) -> dict[str, dict[str, Any]]:
        """The configurations that the data set's card lists, by name."""
        from huggingface_hub import DatasetCard

        if not (card := self._folder([_CARD]) / _CARD).is_file():
            return {}
        with self._reading():
            listed = DatasetCard.load(card).data.get("configs") or []
            return {config["config_name"]: config for config in listed}

    def splits(self, config: str | None, split: str | None = None) -> Any:
        """Return a configuration's rows by split. With `split`, no other one is downloaded."""
        with self._reading():
            files = self._files(config)
            if split and files:
                if split not in files:
                    raise InputError(unknown("split", split, files))
                files = {split: files[split]}
            patterns = [p.replace("**/", "*") for own in files.values() for p in own]
            folder = self._folder([_CARD, *patterns] if files else ["*"])
            # Unless it is streamed, `datasets` keeps a second copy in its own cache.
            options = {"data_files": files or None, "streaming": True}
            return import_datasets().load_dataset(str(folder), config, **options)

    def rows(self, config: str | None, split: str, *, lazily: bool = False) -> Iterator[Any]:
        """Yield a split's rows. `lazily` streams from the Hub, for a reader that stops early."""
        splits = None if lazily else self.splits(config, split)
        with self._reading():
            if splits is None:
                options = {"revision": self.revision, "streaming": True}
                splits = import_datasets().load_dataset(self.use, config, **options)
            if split not in splits:
                raise InputError(unknown("split", split, splits))
            yield from splits[split]

    def _files(self, config: str | None) -> dict[str, list[str]]:
        """Return the patterns of each split's files, if the card gives them."""
        marked = (name for name, own in self.configs.items() if own.get("default"))
        only = next(iter(self.configs)) if len(self.configs) == 1 else "default"
        if self.configs and (config := config or next(marked, only)) not in self.configs:
            raise InputError(unknown("configuration", config, self.configs))
        own = self.configs.get(config or "", {})
        if "data_files" not in own or "data_dir" in own:
            return {}
        return dict(import_datasets().data_files.sanitize_patterns(own["data_files"]))

    def _folder(self, patterns: list[str]) -> Path:
        if Path(self.use).is_absolute():
            return Path(self.use)
        return download(self.use, self.revision, patterns, "dataset")[0]

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except Exception as error:  # each format and transport has errors of its own
            cause = describe(error).splitlines()[0]
            raise InputError(f"cannot be read as a data set: {cause}") from None
