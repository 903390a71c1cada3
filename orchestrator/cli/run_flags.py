"""Reading a command's flags as the keys of a sweep file."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lacuna.common.errors import InputError
from lacuna.common.yaml_files import parse_yaml
from lacuna.distributed.launch import check_ranks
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
    r"(field|dtype)": r"--\1",
}
_RUN = "lacuna run"


@contextmanager
def flag_errors(scorers: Sequence[str]) -> Iterator[str]:
    """Yield a source, whose errors then name flags in place of a sweep file's keys."""
    own = {
        rf"scorers\[{number}\]\.params\.?": f"--set {_prefix(name)}.".replace("\\", r"\\")
        for number, name in enumerate(scorers)
    }
    try:
        yield _RUN
    except InputError as error:
        message = str(error)
        for key, flag in (own | _FLAGS).items():
            message = re.sub(rf"(?m)^{_RUN}: {key}", flag, message)
        raise InputError(re.sub(r"(?m)^(--set(?: \w+)?)[ .]:", r"\1:", message)) from None


def _prefix(scorer: str) -> str:
    """A scorer's name, or the class of FILE.py:CLASS."""
    return scorer.rpartition(":")[2]


def scorer_uses(
    scorers: Sequence[str], assignments: Sequence[str]
) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """The scorers with their parameters, and the assignments that are not theirs."""
    values = _read_assignments(assignments)
    return [{"use": name, "params": _take(values, _prefix(name))} for name in scorers], values


def plan_run(
    testbed: dict[str, Any],
    method: str,
    localizer: str | None,
    assignments: Sequence[str],
    others: dict[str, Any],
) -> Plan:
    """Plan `lacuna run` as a sweep of one trial. `others` holds further keys of a sweep file."""
    names = others.get("scorers", [])
    names = names if all(isinstance(each, str) for each in names) else []
    uses, params = scorer_uses(names, assignments)
    others = others | ({"scorers": uses} if uses else {})
    localizer_params = _take(params, "localizer")
    if localizer_params and not localizer:
        raise InputError(f"--set localizer.{next(iter(localizer_params))}: give --localizer too")
    use: dict[str, Any] = {"use": method, "params": params}
    if localizer:
        use["localizer"] = {"use": localizer, "params": localizer_params}
    with flag_errors(names):
        sweep = SweepFile.parse({"testbeds": [testbed], "methods": [use], **others}, _RUN)
        check_ranks(sweep.testbeds[0].ranks, "--ranks")
        return Planner(sweep, _RUN, Path()).plan("run", method)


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
        if isinstance(values[key], dict):
            raise InputError(f"--set {key}: expected one value; a grid needs a sweep file")
    return values
