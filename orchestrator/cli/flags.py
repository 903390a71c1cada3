"""Reads `--set`, and makes errors name a flag in place of a key."""

import re
from collections.abc import Sequence
from typing import Any

from lacuna.common.errors import InputError, Source
from lacuna.common.yaml_files import parse_yaml

# The flag of `lacuna run` that stands for each key of a sweep file.
_FLAGS = {
    r"methods\[0\]\.localizer\.params\.?": "--set localizer.",
    r"methods\[0\]\.params\.?": "--set ",
    r"methods\[0\]\.localizer(\.use)?": "--localizer",
    r"methods\[0\](\.use)?": "--method",
    r"testbeds\[0\]\.(ranks|zero|micro_batch)": r"--\1",
    r"testbeds\[0\](\.use)?": "--testbed",
    r"scorers(\[\d+\])?(\.use)?": "--scorers",
    r"seeds\[0\]": "--seed",
    r"(\w+)": r"--\1",
}
_AXES = {"grid", "log", "uniform", "choice"}


class FlagSource(Source):
    """Makes errors name a flag in place of the sweep file's key that it was translated into."""

    scorers: Sequence[str] = ()

    def at(self, key: str) -> str:
        for number, name in enumerate(self.scorers):
            if key.startswith(start := f"scorers[{number}].params"):
                return f"--set {_prefix(name)}{key.removeprefix(start)}"
        for pattern, flag in _FLAGS.items():
            if match := re.match(pattern, key):
                return (match.expand(flag).replace("_", "-") + key[match.end() :]).rstrip(" .")
        return super().at(key)


def _prefix(scorer: str) -> str:
    """Return a scorer's name, which for FILE.py:CLASS is the class."""
    return scorer.rpartition(":")[2]


def scorer_uses(
    scorers: Sequence[str], assignments: Sequence[str]
) -> tuple[list[dict[str, Any]], dict[str, Any], Source]:
    """Return the scorers with their parameters, the other assignments, and a source for errors."""
    values, source = _read_assignments(assignments), FlagSource("lacuna run")
    source.scorers = scorers
    uses = [{"use": name, "params": take(values, _prefix(name))} for name in scorers]
    return uses, values, source


def take(values: dict[str, Any], prefix: str) -> dict[str, Any]:
    keys = [key for key in values if key.startswith(f"{prefix}.")]
    return {key.removeprefix(f"{prefix}."): values.pop(key) for key in keys}


def _read_assignments(assignments: Sequence[str]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals or not key:
            raise InputError(f"--set {assignment}: expected KEY=VALUE")
        if key in values:
            raise InputError(f"--set {key}: given twice")
        values[key] = parse_yaml(text, f"--set {key}")
        if isinstance(values[key], dict) and values[key].keys() & _AXES:
            raise InputError(f"--set {key}: expected one value; a grid needs a sweep file")
    return values
