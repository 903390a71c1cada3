"""Writes report.html, one file that works offline. Its scripts are in template/."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from lacuna.auditing.verdict import MEANINGS
from lacuna.common.html_text import render
from lacuna.common.iterables import group_by
from orchestrator.progress.summary import bystander_warning, shown_metrics, status_line
from orchestrator.reporting.against_baseline import BaselineComparison
from orchestrator.reporting.comparison import shown_columns
from orchestrator.reporting.figures import style
from orchestrator.reporting.findings import findings
from orchestrator.reporting.presentation import Panel, panel_title
from orchestrator.reporting.report_data import ReportData, in_panel
from orchestrator.results.columns import GROUPS, describe
from orchestrator.results.pareto import GIVEN, Goal
from orchestrator.results.searches import search_notes

_TEMPLATE = Path(__file__).with_name("template")
_SCRIPTS = ("data.js", "table.js", "plot.js", "trial.js", "search.js", "address.js", "main.js")
_EXACT = ("low", "high", "best_low", "best_high")
"""The columns of parameters, which may be far smaller than any metric."""


def page(against: BaselineComparison, tables: dict[str, pd.DataFrame], files: Sequence[str]) -> str:
    """Return the page, which links to the `files` beside it."""
    from plotly.offline import get_plotlyjs  # `lacuna run` writes no page, and needs no plotly

    data = against.data
    goal, points, headline = data.goal, data.points, shown_metrics(data.manifest)
    measured = [name for name in goal.metrics if points[name].notna().any()]
    metrics = list(dict.fromkeys([*headline, *measured]))
    names = ["testbed", "field", "label", "settings", "params", *GIVEN, "feasible", "on_front"]
    names += ["method", "localizer", "status"]
    columns = dict.fromkeys([*names, "trial_ids", *shown_columns(points, goal), *metrics])
    streamed = [name for name in headline if name in data.steps]
    tables = tables | {"comparison": against.table}
    tables |= {f"ablation-{n}": each.table for n, each in enumerate(against.ablations, 1)}
    payload = {
        "axes": goal.axes,
        "metrics": {name: _metric(name, goal) for name in metrics},
        "groups": GROUPS,
        "verdicts": list(MEANINGS),
        "headline": headline,
        "compared": against.metrics,
        "untouched": style.UNTOUCHED,
        "panels": [[*p[1:], panel_title(p), _bands(data, p, metrics)] for p in data.panels],
        "looks": style.method_styles(data),
        "points": _packed(_points(data, list(columns), metrics)),
        "trials": _packed(_trials(data)),
        "steps": _packed(data.steps[["trial_id", "step", *streamed]]),
        "people": _packed(_attacked(data.people)),
        "tables": {name: _packed(table) for name, table in tables.items()},
    }
    linked = (file for file in files if not file.endswith(".parquet"))
    return render(
        _read("page.html"),
        name=data.manifest.name,
        status=status_line(data.manifest, data.results),
        findings=list(findings(data)),
        warning=bystander_warning(data.results),
        notes=list(search_notes(data.labelled, data.tried, data.manifest)),
        searched=len(data.tried),
        verdicts=MEANINGS,
        terms=[column for column in map(describe, headline) if column.meaning],
        bounds=goal.bounds(),
        objectives=goal.objectives,
        baseline=against.baseline,
        ablations=[ablation.baseline for ablation in against.ablations],
        remarks=list(against.remarks()),
        files=group_by(linked, lambda file: file.rpartition(".")[0]),
        data=json.dumps(payload, separators=(",", ":")).replace("<", "\\u003c"),
        style=_read("page.css"),
        plotly=get_plotlyjs(),
        script="".join(map(_read, _SCRIPTS)),
    )


def _read(name: str) -> str:
    return (_TEMPLATE / name).read_text("utf-8")


def _metric(name: str, goal: Goal) -> dict[str, Any]:
    sign = goal.sign(name) if goal.metrics.get(name) else None
    return describe(name)._asdict() | {"axis": style.axis_name(name, goal), "sign": sign}


def _bands(data: ReportData, panel: Panel, metrics: Sequence[str]) -> dict[str, Any]:
    """Return the values that tie as chance on a testbed, for each metric that has such values."""
    points = in_panel(data.points, panel)
    return {name: band for name in metrics if (band := data.goal.chance_band(name, points))}


def _points(data: ReportData, columns: list[str], metrics: Sequence[str]) -> pd.DataFrame:
    """Return the configurations. A streamed step has commands of its own, one for each seed."""
    points = data.points[columns].join(_merits(data.points, data.goal, metrics))
    if not data.with_steps:
        return points
    steps = points[points["step"].notna()]
    commands = {at: "\0".join(data.commands(point)) for at, point in steps.iterrows()}
    return points.assign(commands=pd.Series(commands, points.index, "string"))


def _merits(points: pd.DataFrame, goal: Goal, metrics: Sequence[str]) -> pd.DataFrame:
    """Return what fronts rank by, for the metrics where that is more than a matter of sign."""
    special = [n for n in metrics if f"{n}_noise" in points or goal.metrics.get(n) == "chance"]
    merits = {f"{n}_merit": Goal(goal.metrics, [n], {}).merits(points)[n] for n in special}
    return pd.DataFrame(merits, points.index)


def _trials(data: ReportData) -> pd.DataFrame:
    """Return every trial that the run asks for, with the command that repeats it."""
    planned = [
        trial.model_dump(include={"trial_id", "testbed", "method", "seed"})
        | {"masked": data.masked and not data.manifest.is_synthetic(trial)}
        | {"command": None if trial.tuning else data.command(trial.trial_id)}
        for trial in data.manifest.trials
    ]
    ended = data.results[["trial_id", "status", "error", "verdict", "evidence"]]
    return pd.DataFrame(planned).merge(ended, "left").fillna({"status": "not run yet"})


def _attacked(people: pd.DataFrame) -> pd.DataFrame:
    """Return the forget people under each attack, with the replies of those who resurfaced."""
    columns = ["trial_id", "person", "attack", "leaked", "forgotten", "matched", "output"]
    rows = people[people["split"] == "forget"].reindex(columns=columns)
    rows = rows.dropna(subset=["leaked", "matched"], how="all").astype({"matched": "boolean"})
    back = (rows["leaked"] & rows["forgotten"]).fillna(False).astype(bool)
    return rows.assign(output=rows["output"].astype("string").where(back))


def _packed(table: pd.DataFrame) -> dict[str, Any]:
    """Encode a table by column, with each distinct text written once."""
    packed = {}
    for name, column in table.items():
        if pd.api.types.is_string_dtype(column):
            codes, texts = column.factorize()
            packed[name] = {"codes": codes.tolist(), "texts": texts.tolist()}
        else:
            digits = 15 if name in _EXACT else 5
            packed[name] = json.loads(column.to_json(orient="values", double_precision=digits))
    return packed
