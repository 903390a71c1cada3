"""Plans `lacuna run` from its flags."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lacuna.auditing.protocol import DEFAULT_SCORERS
from lacuna.common.errors import InputError
from lacuna.distributed.launch import check_ranks
from orchestrator.cli.flags import FlagSource, flag_of, scorer_uses, take
from orchestrator.config.sweep_file import SweepFile
from orchestrator.planning.planner import Plan, Planner

_METHOD, _LOCALIZER = "methods[0]", "methods[0].localizer"
_FLAGS = {"testbeds[0]": "--testbed", _METHOD: "--method", _LOCALIZER: "--localizer"}


def plan_run(
    testbed: dict[str, Any],
    method: str,
    localizer: str | None,
    assignments: Sequence[str],
    others: dict[str, Any],
) -> Plan:
    """Plan `lacuna run` as a sweep of one trial. `others` holds further keys of a sweep file."""
    source = FlagSource("lacuna run")
    source.flags = {f"testbeds[0].{key}": flag_of(key) for key in testbed.keys() - {"use"}} | _FLAGS
    source.assigned = {f"{_METHOD}.params": "--set ", f"{_LOCALIZER}.params": "--set localizer."}
    uses, params = scorer_uses(others.get("scorers", DEFAULT_SCORERS), assignments, source)
    localizer_params = take(params, "localizer")
    if localizer_params and not localizer:
        raise InputError(f"--set localizer.{next(iter(localizer_params))}: give --localizer too")
    use: dict[str, Any] = {"use": method, "params": _as_axes(params)}
    if localizer:
        use["localizer"] = {"use": localizer, "params": _as_axes(localizer_params)}
    keys = {"testbeds": [testbed], "methods": [use], **others, "scorers": uses}
    sweep = SweepFile.parse(keys, source)
    check_ranks(sweep.testbeds[0].ranks, "--ranks")
    return Planner(sweep, source, Path()).plan("run", method)


def _as_axes(params: dict[str, Any]) -> dict[str, Any]:
    """Write each mapping as a grid of one value, since a sweep file takes it for an axis."""
    return {k: {"grid": [v]} if isinstance(v, dict) else v for k, v in params.items()}
