"""Reads a sweep file, with the changes of `lacuna sweep --set KEY=VALUE`."""

import copy
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lacuna.common.errors import InputError, Source, about, unknown
from lacuna.common.yaml_files import read_yaml
from orchestrator.config.sweep_file import SweepFile

_LISTS = ("testbeds", "methods", "scorers", "track")
"""The keys whose entries are chosen by their number, their `name` or their `use`."""
_ALL = "*"


def read_sweep(file: Path, overrides: Mapping[str, Any]) -> tuple[SweepFile, Source]:
    """Return a sweep's settings, and what errors call their source."""
    source = Source(f"{file} with --set" if overrides else file)
    return SweepFile.parse(_with_overrides(read_yaml(file), overrides), source), source


def _with_overrides(keys: Any, overrides: Mapping[str, Any]) -> Any:
    """Return the keys with each value put at its path, such as `methods.npo.params.lr`."""
    if not isinstance(keys, dict):  # parsing the file will say what is wrong with it
        return keys
    for path, value in overrides.items():
        with about(f"--set {path}"):
            keys = _with_value(keys, "", re.sub(r"\[(\d+)]", r".\1", path).split("."), value)
    return keys


def _with_value(node: Any, key: str, path: list[str], value: Any) -> Any:
    """Return a changed copy of `node`, which stands under `key`. YAML's aliases share nodes."""
    if not path:
        return copy.deepcopy(value)
    step, *rest = path
    if key in _LISTS:
        entries = node if isinstance(node, list) else [] if node is None else [node]
        chosen = _chosen(entries, step)
        return [
            _with_value(e, "", rest, value) if n in chosen else e for n, e in enumerate(entries)
        ]
    if isinstance(node, str):
        node = {"kind" if key == "search" else "use": node}
    if not isinstance(node, dict):
        node = {}
    return node | {step: _with_value(node.get(step), step, rest, value)}


def _chosen(entries: list[Any], step: str) -> list[int]:
    """Return the numbers of the entries that one step of a path names."""
    names = list(map(_names, entries))
    if not (chosen := [n for n, own in enumerate(names) if step in (_ALL, str(n), *own)]):
        valid = {_ALL, *map(str, range(len(entries))), *(name for own in names for name in own)}
        raise InputError(f"in the sweep file, {unknown('entry', step, valid)}")
    return chosen


def _names(entry: Any) -> list[str]:
    keys = entry if isinstance(entry, dict) else {"use": entry}
    return [str(keys[key]).rpartition(":")[2] for key in ("use", "name") if keys.get(key)]
