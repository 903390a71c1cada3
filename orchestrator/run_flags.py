"""Reading the flags of `lacuna run` as a sweep of one trial."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lacuna.errors import InputError
from lacuna.launch import check_ranks
from lacuna.yaml_files import parse_yaml
from orchestrator.planning import Plan, Planner
from orchestrator.sweep_file import SweepFile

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
    r"field": "--field",
}
_RUN = "lacuna run"


def plan_run(
    testbed: dict[str, Any],
    method: str,
    localizer: str | None,
    assignments: Sequence[str],
    others: dict[str, Any],
) -> Plan:
    """Plan `lacuna run` as a sweep of one trial. `others` holds further keys of a sweep file."""
    params, localizer_params = _split_assignments(assignments)
    if localizer_params and not localizer:
        raise InputError(f"--set localizer.{next(iter(localizer_params))}: give --localizer too")
    use: dict[str, Any] = {"use": method, "params": params}
    if localizer:
        use["localizer"] = {"use": localizer, "params": localizer_params}
    try:
        sweep = SweepFile.parse({"testbeds": [testbed], "methods": [use], **others}, _RUN)
        check_ranks(sweep.testbeds[0].ranks, "--ranks")
        return Planner(sweep, _RUN, Path()).plan("run", method)
    except InputError as error:
        message = str(error)
        for key, flag in _FLAGS.items():
            message = re.sub(rf"(?m)^{_RUN}: {key}", flag, message)
        raise InputError(re.sub(r"(?m)^(--set(?: localizer)?)[ .]:", r"\1:", message)) from None


def _split_assignments(assignments: Sequence[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    of_method: dict[str, Any] = {}
    of_localizer: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals or not key:
            raise InputError(f"--set {assignment}: expected KEY=VALUE")
        name = key.removeprefix("localizer.")
        params = of_method if name == key else of_localizer
        if name in params:
            raise InputError(f"--set {key}: given twice")
        params[name] = parse_yaml(text, f"--set {key}")
        if isinstance(params[name], dict):
            raise InputError(f"--set {key}: expected one value; a grid needs a sweep file")
    return of_method, of_localizer
