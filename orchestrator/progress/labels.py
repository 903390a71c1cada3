"""Short, safe names for configurations, in the terminal and in plots."""

import json
import re
from collections.abc import Iterable
from typing import Any

import pandas as pd

from orchestrator.progress.console import printable
from orchestrator.results.records import TrialInfo


def method_label(row: Any) -> str:
    """Return the method and localizer of a trial, or of a table's row."""
    localizer = "" if pd.isna(row.localizer) else f" + {row.localizer}"
    return printable(f"{row.method}{localizer}")


def file_name(text: str) -> str:
    return re.sub(r"[^\w.-]+", "-", text).strip(".-")


def format_metric(value: float | None, digits: int = 2) -> str:
    return "-" if pd.isna(value) else f"{value:.{digits}f}"


def format_verdict(verdict: str | None) -> str:
    return "-" if pd.isna(verdict) else str(verdict)


class ParamLabels:
    """Names each configuration by the parameters that vary among its method's trials."""

    def __init__(self, trials: Iterable[TrialInfo]) -> None:
        self._seen: dict[tuple[str, str], set[str]] = {}
        self.add(trials)

    def add(self, trials: Iterable[TrialInfo]) -> None:
        for trial in trials:
            for key, value in json.loads(trial.params).items():
                if len(seen := self._seen.setdefault((method_label(trial), key), set())) < 2:
                    seen.add(str(value))

    def __call__(self, row: Any) -> str:
        method = method_label(row)
        params = json.loads(row.params)
        varied = (key for key in params if len(self._seen[method, key]) > 1)
        return printable(" ".join(_assignment(key, params[key]) for key in varied))


def _assignment(key: str, value: Any) -> str:
    return f"{key.removeprefix('localizer.')}={value:{'g' if type(value) is float else ''}}"
