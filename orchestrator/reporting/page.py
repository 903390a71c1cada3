"""Writes report.html, one file that works offline. page.js draws it from the embedded data."""

import json
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from plotly.offline import get_plotlyjs

from orchestrator.progress.summary import shown_metrics
from orchestrator.reporting import style
from orchestrator.reporting.comparison import shown_columns
from orchestrator.reporting.report_data import ReportData
from orchestrator.reporting.summary_text import opening

_HERE = Path(__file__).parent
MASKED = "(masked)"


def page(data: ReportData, tables: dict[str, pd.DataFrame], *, show_secrets: bool) -> str:
    goal, points, results = data.goal, data.points, data.results
    metrics = [name for name in goal.metrics if points[name].notna().any()]
    metrics = list(dict.fromkeys([*shown_metrics(data.manifest), *metrics]))
    names = ["testbed", "field", "label", "settings", "params", "oracle", "feasible", "on_front"]
    columns = dict.fromkeys([*names, "trial_ids", *shown_columns(points, goal), *metrics])
    secret = set() if show_secrets else _with_secrets(data)
    # An error can quote a row.
    quoting = results["error"].notna() & results["trial_id"].isin(secret)
    error = results["error"].mask(quoting, MASKED)
    trials = results[["trial_id", "testbed", "method", "seed", "status"]].assign(error=error)
    trials[["verdict", "evidence"]] = results[["verdict", "evidence"]]
    streamed = [name for name in shown_metrics(data.manifest) if name in data.steps]
    payload = {
        "objectives": goal.objectives,
        "metrics": {name: style.axis_name(name, goal) for name in metrics},
        "headline": shown_metrics(data.manifest),
        "untouched": style.UNTOUCHED,
        "panels": [[*panel[1:], style.panel_title(panel)] for panel in data.panels],
        "looks": style.method_styles(data.reported),
        "points": _packed(points[list(columns)]),
        "trials": _packed(trials),
        "steps": _packed(data.steps[["trial_id", "step", *streamed]]),
        "people": _packed(_attacked(data.people, secret)),
        "tables": {name: _packed(table) for name, table in tables.items()},
    }
    template = jinja2.Template((_HERE / "page.html").read_text("utf-8"), autoescape=True)
    return template.render(
        name=data.manifest.name,
        sentences=list(opening(data)),
        masked=bool(secret),
        data=json.dumps(payload, separators=(",", ":")).replace("<", "\\u003c"),
        plotly=get_plotlyjs(),
        script=(_HERE / "page.js").read_text("utf-8"),
    )


def _with_secrets(data: ReportData) -> set[str]:
    """Return the trials on testbeds whose people are not known to be invented."""
    invented = {key for key, origin in data.manifest.origins.items() if origin.synthetic}
    return {t.trial_id for t in data.manifest.trials if f"testbed {t.testbed_hash}" not in invented}


def _attacked(people: pd.DataFrame, secret: set[str]) -> pd.DataFrame:
    """Return the forget people under each attack, with the replies of those who resurfaced."""
    columns = ["trial_id", "person", "attack", "leaked", "forgotten", "matched", "output"]
    rows = people[people["split"] == "forget"].reindex(columns=columns)
    rows = rows.dropna(subset=["leaked", "matched"], how="all").astype({"matched": "boolean"})
    hidden = rows["trial_id"].isin(secret)
    back = (rows["leaked"] & rows["forgotten"]).fillna(False).astype(bool)
    # A probe set may use names as its people's ids.
    numbers = pd.Series(rows["person"].factorize(sort=True)[0] + 1, rows.index).astype(str)
    return rows.assign(
        person=rows["person"].mask(hidden, "person " + numbers),
        output=rows["output"].astype("string").mask(hidden, MASKED).where(back),
    )


def _packed(table: pd.DataFrame) -> dict[str, Any]:
    """Encode a table by column, with each distinct text written once."""
    packed = {}
    for name, column in table.items():
        if pd.api.types.is_string_dtype(column):
            codes, texts = column.factorize()
            packed[name] = {"codes": codes.tolist(), "texts": texts.tolist()}
        else:
            packed[name] = json.loads(column.to_json(orient="values", double_precision=5))
    return packed
