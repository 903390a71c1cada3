"""The copy of its sweep file and its plugins that a run folder keeps."""

import hashlib
import io
import os
import tokenize
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from lacuna.common.files import hash_json, user_path
from lacuna.plugins.plugin import Plugin
from orchestrator.config.sweep_file import SweepFile
from orchestrator.storage.paths import Places, relative_to
from orchestrator.storage.run_folder import SOURCES


@dataclass(frozen=True)
class StoredSources:
    folder: str
    """Where they lie in the run folder. It is named by their content, and so never changes."""
    sweep_file: str
    files: Mapping[str, bytes]
    places: Places
    """Maps the absolute path of each plugin and input to its path from the run folder."""


@dataclass(frozen=True)
class Sources:
    sweep: SweepFile
    file_name: str
    text: bytes | None
    """The sweep file as it was written, if that says all that the sweep does."""
    base: Path
    plugins: Sequence[Plugin]
    paths: Sequence[str]
    """The absolute paths of the data and the models, which are not copied."""

    def stored_in(self, root: Path) -> StoredSources:
        """Lay out the files for the run folder `root`, so that the copy plans the same trials."""
        copies = dict(self._copies())
        files = dict(file for plugin in self.plugins for file in _files_of(plugin, copies))
        places = {**relative_to(root / SOURCES / "_", self.paths), **copies}
        files[self.file_name] = self._sweep_file(places)
        hashes = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
        folder = f"{SOURCES}/{hash_json(hashes)[:8]}"
        places = {
            **relative_to(root, self.paths),
            **{k: f"{folder}/{v}" for k, v in copies.items()},
        }
        return StoredSources(folder, f"{folder}/{self.file_name}", files, places)

    def _copies(self) -> Iterator[tuple[str, str]]:
        """Name the copy of each plugin's file. One below the sweep file keeps its place."""
        base = self.base.resolve()
        files = dict.fromkeys(Path(plugin.file) for plugin in self.plugins if plugin.file)
        folders = list(dict.fromkeys(file.parent for file in files))
        for file in files:
            elsewhere = f"plugins/{folders.index(file.parent) + 1}/{file.name}"
            yield str(file), str(file.relative_to(base)) if file.is_relative_to(base) else elsewhere

    def _sweep_file(self, places: Places) -> bytes:
        keys = self.sweep.model_dump(mode="json", exclude_unset=True)
        rewritten = self._rewritten(keys, places)
        # A tracker's parameters may hold a password, and a flag must ask for secrets each time.
        if any(tracker.params for tracker in self.sweep.track):
            del rewritten["track"]
        rewritten.pop("show_secrets", None)
        if self.text and rewritten == keys:
            return self.text
        return yaml.safe_dump(rewritten, sort_keys=False, allow_unicode=True).encode()

    def _with_default_paths(self, entry: dict[str, Any]) -> dict[str, Any]:
        """Spell out the paths that an entry leaves to its class, since they start from the file."""
        file, _, name = str(entry.get("use")).rpartition(":")
        use = f"{os.path.realpath(user_path(file, self.base))}:{name}" if file else name
        for plugin in (plugin for plugin in self.plugins if plugin.use == use):
            params = entry.get("params", {})
            defaults = plugin.defaults_under(params)
            if paths := {key: defaults[key] for key in plugin.cls.paths if defaults.get(key)}:
                return entry | {"params": paths | params}
        return entry

    def _rewritten(self, value: Any, places: Places) -> Any:
        """Make each path among the keys start from the copy of the sweep file."""
        if isinstance(value, dict):
            value = self._with_default_paths(value)
            return {k: v if k == "name" else self._rewritten(v, places) for k, v in value.items()}
        if isinstance(value, list):
            return [self._rewritten(item, places) for item in value]
        if isinstance(value, str):
            file, colon, name = value.rpartition(":")
            for path, rest in ((value, ""), (file, colon + name)):
                if path and (place := places.get(os.path.realpath(user_path(path, self.base)))):
                    return place + rest
        return value


def _files_of(plugin: Plugin, copies: Places) -> Iterator[tuple[str, bytes]]:
    """Yield a plugin's file, and beside it its helpers, wherever those were found."""
    if plugin.file and plugin.source:
        copy = Path(copies[plugin.file])
        yield str(copy), _encoded(plugin.source)
        for helper in plugin.helpers:
            module = copy.parent.joinpath(*helper.module.split("."))
            if helper.file.endswith(".py"):
                is_package = Path(helper.file).name == "__init__.py"
                yield f"{module}{'/__init__' if is_package else ''}.py", _encoded(helper.source)


def _encoded(source: str) -> bytes:
    """Encode Python's source as its own first lines declare."""
    return source.encode(tokenize.detect_encoding(io.BytesIO(source.encode()).readline)[0])


def absolute_paths_in(value: Any) -> Iterator[str]:
    """Yield the absolute paths among the values of some keys."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from absolute_paths_in(item)
    elif isinstance(value, str) and value.startswith("/"):
        yield value
