"""Reads `--set`, and makes errors name a flag in place of a key."""

from collections.abc import Sequence
from typing import Any

from lacuna.common.errors import InputError, Source
from lacuna.common.yaml_files import parse_yaml

_AXES = {"grid", "log", "uniform", "choice"}


class FlagSource(Source):
    """Makes errors name the flag that set a key. By default a flag is called as its key is."""

    def __init__(self, _command: str) -> None:
        self.flags: dict[str, str] = {}
        """Maps a key to the flag that sets it, and all of the keys below it."""
        self.assigned: dict[str, str] = {}
        """Maps a key to the words that come before the name of one of its parameters."""

    def at(self, key: str) -> str:
        parts = key.split(".")
        for length in range(len(parts), 0, -1):
            start, rest = ".".join(parts[:length]), ".".join(parts[length:])
            if start in self.assigned:
                return (self.assigned[start] + rest).rstrip(" .")
            if start in self.flags:
                return self.flags[start]
        return flag_of(parts[0].partition("[")[0]) if key else str(self)


def flag_of(key: str) -> str:
    return f"--{key.replace('_', '-')}"


def scorer_uses(
    scorers: Sequence[str], assignments: Sequence[str], source: FlagSource
) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """Return the scorers with their parameters, and the other assignments."""
    values, uses = read_assignments(assignments), []
    for key, value in values.items():
        if isinstance(value, dict) and value.keys() & _AXES:
            raise InputError(f"--set {key}: expected one value; a grid needs a sweep file")
    for number, use in enumerate(scorers):
        name = use.rpartition(":")[2]  # for FILE.py:CLASS this is the class
        if params := take(values, name):
            source.assigned[f"scorers[{number}].params"] = f"--set {name}."
        uses.append({"use": use, "params": params})
    return uses, values


def take(values: dict[str, Any], prefix: str) -> dict[str, Any]:
    keys = [key for key in values if key.startswith(f"{prefix}.")]
    return {key.removeprefix(f"{prefix}."): values.pop(key) for key in keys}


def read_assignments(assignments: Sequence[str]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals or not key:
            raise InputError(f"--set {assignment}: expected KEY=VALUE")
        if key in values:
            raise InputError(f"--set {key}: given twice")
        values[key] = parse_yaml(text, f"--set {key}")
    return values
