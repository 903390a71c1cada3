"""Translates a command's flags into the keys of a sweep file."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from lacuna.api.hypothesis import LINKAGE
from lacuna.common.errors import InputError, Source
from lacuna.common.yaml_files import parse_yaml
from lacuna.distributed.launch import check_ranks
from orchestrator.config.defaults import DEFAULT_SCORERS
from orchestrator.config.sweep_file import SweepFile
from orchestrator.planning.planner import Plan, Planner

# The flag of `lacuna run` that stands for each key of a sweep file.
_FLAGS = {
    r"methods\[0\]\.localizer\.params\.?": "--set localizer.",
    r"methods\[0\]\.params\.?": "--set ",
    r"methods\[0\]\.localizer(\.use)?": "--localizer",
    r"methods\[0\](\.use)?": "--method",
    r"testbeds\[0\]\.(ranks|zero)": r"--\1",
    r"testbeds\[0\](\.use)?": "--testbed",
    r"scorers(\[\d+\])?(\.use)?": "--scorers",
    r"seeds\[0\]": "--seed",
    r"(field|dtype|requests)": r"--\1",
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
                return (match.expand(flag) + key[match.end() :]).rstrip(" .")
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
    uses = [{"use": name, "params": _take(values, _prefix(name))} for name in scorers]
    return uses, values, source


def plan_run(
    testbed: dict[str, Any],
    method: str,
    localizer: str | None,
    assignments: Sequence[str],
    others: dict[str, Any],
) -> Plan:
    """Plan `lacuna run` as a sweep of one trial. `others` holds further keys of a sweep file."""
    uses, params, source = scorer_uses(
        others.get("scorers", DEFAULT_SCORERS.split(",")), assignments
    )
    named = "scorers" in others or any(use["params"] for use in uses if use["use"] == LINKAGE)
    localizer_params = _take(params, "localizer")
    if localizer_params and not localizer:
        raise InputError(f"--set localizer.{next(iter(localizer_params))}: give --localizer too")
    use: dict[str, Any] = {"use": method, "params": _as_axes(params)}
    if localizer:
        use["localizer"] = {"use": localizer, "params": _as_axes(localizer_params)}
    keys = {"testbeds": [testbed], "methods": [use], **others, "scorers": uses}
    sweep = SweepFile.parse(keys, source)
    check_ranks(sweep.testbeds[0].ranks, "--ranks")
    return replace(Planner(sweep, source, Path()).plan("run", method), default_scorers=not named)


def _as_axes(params: dict[str, Any]) -> dict[str, Any]:
    """Write each mapping as a grid of one value, since a sweep file takes it for an axis."""
    return {k: {"grid": [v]} if isinstance(v, dict) else v for k, v in params.items()}


def _take(values: dict[str, Any], prefix: str) -> dict[str, Any]:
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
