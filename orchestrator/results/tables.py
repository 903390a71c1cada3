"""Records as the tables results, steps and people."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pandas as pd

from orchestrator.results.pareto import Goal, judge
from orchestrator.results.records import Report, RunManifest, TrialInfo, TrialResult

HEADLINE = ["forgetting", "retain", "bystanders", "utility", "precision", "resurfacing"]
"""These columns exist whichever scorers ran."""

_DTYPES: dict[Any, str] = {str: "string", str | None: "string", int: "int64", bool: "bool"}
_PEOPLE = {
    "trial_id": "string",
    "person": "string",
    "split": "string",
    "scorer": "string",
    "attack": "string",
    "leaked": "boolean",
    "forgotten": "boolean",
    "attack_step": "Int64",
}

TrialResults = Mapping[str, TrialResult]


def _in_order(
    manifest: RunManifest, records: TrialResults
) -> Iterator[tuple[TrialInfo, TrialResult]]:
    return ((each, records[each.trial_id]) for each in manifest.trials if each.trial_id in records)


def _table(rows: list[dict[str, Any]], dtypes: Mapping[str, str]) -> pd.DataFrame:
    """A table that has the given columns first, with their types, even if it has no rows."""
    columns = list(dict.fromkeys([*dtypes, *(key for row in rows for key in row)]))
    return pd.DataFrame(rows, columns=columns).astype(dtypes).copy()  # in few blocks again


def results_table(manifest: RunManifest, records: TrialResults) -> pd.DataFrame:
    rows = [
        {
            **entry.model_dump(),
            **record.last.model_dump(include={"seconds", "status", "error"}),
            **record.last.values,
            "why_null": json.dumps(record.last.reasons),
        }
        for entry, record in _in_order(manifest, records)
    ]
    dtypes = {name: _DTYPES[field.annotation] for name, field in TrialInfo.model_fields.items()}
    dtypes |= {"seconds": "float64", "status": "string", "error": "string"}
    dtypes |= dict.fromkeys([*HEADLINE, "loss", "conflict_rate", *manifest.metrics], "float64") | {
        "why_null": "string"
    }
    goal = Goal(manifest.metrics, manifest.objectives, manifest.require)
    results = judge(_table(rows, dtypes), goal)
    results.attrs["goal"] = vars(goal)
    return results


def steps_table(manifest: RunManifest, records: TrialResults) -> pd.DataFrame:
    metrics = ["loss", *HEADLINE]
    streamed = [
        (entry.trial_id, report)
        for entry, record in _in_order(manifest, records)
        for report in record.reports
        if report.step is not None
    ]
    metrics += sorted(
        {k for _, each in streamed if not each.status for k in each.values} - {*metrics}
    )
    # A method that never trains reports step 0 twice, and then the final report stands.
    rows = {
        (trial_id, report.step): {
            "trial_id": trial_id,
            "step": report.step,
            "seconds": report.seconds,
            **{name: report.values.get(name) for name in metrics},
        }
        for trial_id, report in streamed
    }
    dtypes = {"trial_id": "string", "step": "int64"}
    return _table(list(rows.values()), dtypes | dict.fromkeys(["seconds", *metrics], "float64"))


def people_table(manifest: RunManifest, records: TrialResults) -> pd.DataFrame:
    rows = [
        {"trial_id": entry.trial_id, **row}
        for entry, record in _in_order(manifest, records)
        for row in record.last.people
    ]
    return _table(rows, _PEOPLE)


def detail_tables(reports: Iterable[tuple[dict[str, str], Report]]) -> dict[str, pd.DataFrame]:
    """The scorers' own tables by file name, from final reports and the columns that lead theirs."""
    rows: dict[str, list[dict[str, Any]]] = {}
    for head, report in reports:
        for scorer, tables in report.tables.items():
            for name, own in tables.items():
                file = re.sub(r"\W", "_", f"{scorer}_{name}")
                rows.setdefault(file, []).extend(head | row for row in own)
    return {file: pd.DataFrame(own) for file, own in rows.items() if own}
