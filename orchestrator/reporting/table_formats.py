"""Writes tables as CSV and LaTeX, with users' text escaped."""

import re
from typing import Any

import pandas as pd

from orchestrator.progress.console import printable
from orchestrator.progress.labels import format_metric, format_verdict
from orchestrator.progress.summary import digits, shown_metrics, status_line
from orchestrator.reporting.comparison import ranked
from orchestrator.reporting.report_data import ReportData

_TEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "\n": " ",
    **{char: f"{{{char}}}" for char in "[]*"},  # after a row's end, they would be its arguments
    **{char: f"\\{char}" for char in "&%$#_{}"},
}


def as_csv(table: pd.DataFrame) -> str:
    texts = table.select_dtypes(exclude=["number", "bool"]).map(_as_text)
    return table.assign(**texts).rename(columns=_as_text).to_csv(index=False)


def _as_text(cell: Any) -> Any:
    """Keep a spreadsheet from running text as a formula, whichever separator it splits at."""
    if not isinstance(cell, str):
        return cell
    return re.sub(r"(^|[;\t\r\n])(?=[\s\"]*[=+\-@])", r"\1'", cell)


def _tex(text: object) -> str:
    return printable(text).translate(str.maketrans(_TEX))


def as_tex(data: ReportData) -> str:
    """Return the fronts as a LaTeX table, which needs the package booktabs."""
    points, metrics = data.points, shown_metrics(data.manifest)
    front = ranked(points[points["on_front"]], data.goal)
    front = front.sort_values(["n_params", "testbed", "oracle"], kind="stable")
    rows = [
        [
            *map(_tex, (point["testbed"], point["label"], _settings(point))),
            _tex(format_verdict(point["verdict"])),
            *(_rate(point, name) for name in metrics),
            f"{100 * point['front_share']:.0f}\\%",
        ]
        for _, point in front.iterrows()
    ]
    head = [
        "Testbed",
        "Method",
        "Settings",
        "Verdict",
        *(_tex(m).capitalize() for m in metrics),
        "Stays",
    ]
    lines = [
        f"% {_tex(status_line(data.manifest, data.results))}",
        "% Below a rate: its 95\\% bootstrap interval by person, and its number of people.",
        "% Stays: how often the point is on its front when people and seeds are drawn again.",
        f"\\begin{{tabular}}{{llll{'c' * (len(metrics) + 1)}}}",
        r"\toprule",
        " & ".join(head) + r" \\",
        r"\midrule",
        *(" & ".join(row) + r" \\" for row in rows),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def _settings(point: pd.Series) -> str:
    step = "" if pd.isna(point.get("step")) else f" at step {point['step']}"
    return f"{point['settings']}{step}".strip()


def _rate(point: pd.Series, name: str) -> str:
    value = format_metric(point[name], digits(name))
    if pd.isna(point.get(f"{name}_n")):
        return value
    low, high = (format_metric(point[f"{name}_{end}"]) for end in ("low", "high"))
    return f"\\shortstack{{{value} \\\\ \\tiny {low}--{high}, $n={point[f'{name}_n']:.3g}$}}"
