"""Short, safe names for configurations, in the terminal and in plots."""

import json
import re
from collections.abc import Iterable
from typing import Any

import pandas as pd

from orchestrator.progress.console import printable
from orchestrator.results.records import TimeLeft, TrialInfo

_OPTIONS = {"sam_rho": "SAM", "lat_epsilon": "LAT"}
"""The parameters that make another method of a loss."""
_MARKS = {"oracle": "(oracle)", "all_data": "(all data)", "mask_tuned": "(mask-tuned)"}
_MARKS_AT_THE_END = re.compile(f"( ({'|'.join(map(re.escape, _MARKS.values()))}))*$")


def method_label(row: Any) -> str:
    """Return the `name` of a trial or a table's row, or else its method, options and localizer."""
    name = row["name"] if isinstance(row, pd.Series) else row.name  # a Series has a name of its own
    if pd.notna(name):
        return printable(name)
    params = json.loads(row.params)
    options = [name for key, name in _OPTIONS.items() if params.get(key)]
    localizer = [] if pd.isna(row.localizer) else [row.localizer]
    return printable(" + ".join([row.method, *options, *localizer]))


def given_label(row: Any) -> str:
    """Say what a trial's method or search was given beyond the others."""
    return " ".join(mark for column, mark in _MARKS.items() if getattr(row, column))


def without_marks(label: str) -> str:
    """Return a label without what `given_label` has added to it."""
    return _MARKS_AT_THE_END.sub("", label, count=1)


def point_name(point: pd.Series) -> str:
    """Return a configuration's label, its settings, and its step if it is a streamed one."""
    step = "" if pd.isna(point.get("step")) else f"at step {point['step']}"
    return " ".join(filter(None, [point["label"], point["settings"], step]))


def file_name(text: str) -> str:
    return re.sub(r"[^\w.-]+", "-", text).strip(".-")


def format_metric(value: float | None, digits: int = 2) -> str:
    return "-" if pd.isna(value) else f"{value:.{digits}f}"


def format_verdict(verdict: str | None) -> str:
    return "-" if pd.isna(verdict) else str(verdict)


def format_duration(seconds: float) -> str:
    for unit, size in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.0f} {unit}"
    return f"{seconds:.0f} seconds" if seconds >= 2 else f"{seconds:.1f} seconds"


def format_time_left(left: TimeLeft | None) -> str:
    if not left:
        return "unknown until a trial has run"
    return f"{'about' if left.complete else 'at least'} {format_duration(left.seconds)}"


class ParamLabels:
    """Names each configuration by the parameters that vary among its method's trials."""

    def __init__(self, trials: Iterable[TrialInfo]) -> None:
        self._seen: dict[tuple[str, str], set[str]] = {}
        self._always: dict[str, set[str]] = {}
        """The keys that all of a method's trials list. Some are left out at their default."""
        self.add(trials)

    def add(self, trials: Iterable[TrialInfo]) -> None:
        for trial in trials:
            method, params = method_label(trial), json.loads(trial.params)
            self._always.setdefault(method, set(params)).intersection_update(params)
            for key, value in params.items():
                if len(seen := self._seen.setdefault((method, key), set())) < 2:
                    seen.add(str(value))

    def __call__(self, row: Any) -> str:
        method = method_label(row)
        params = json.loads(row.params)
        varied = {
            key: value
            for key, value in params.items()
            if len(self._seen[method, key]) > 1 or key not in self._always[method]
        }
        used = getattr(row, "scale", None)
        if params.get("scale") == "auto" and isinstance(used, float) and pd.notna(used):
            mean = "mean " if getattr(row, "seeds", 1) > 1 else ""
            varied["scale"] = f"auto ({mean}{used:.2f})"
        elif "scale" not in params and (method, "scale") in self._seen:
            varied["scale"] = 1
        return printable(" ".join(_assignment(key, value) for key, value in varied.items()))


def _assignment(key: str, value: Any) -> str:
    return f"{key.removeprefix('localizer.')}={value:{'g' if type(value) is float else ''}}"
