"""Builds the tables of results, steps and people from stored trials."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from lacuna.auditing import protocol
from lacuna.auditing.evidence import tests_table
from lacuna.auditing.scores import HEADLINE
from orchestrator.results.pareto import Goal, add_front_columns
from orchestrator.results.records import Report, RunManifest, TrialInfo, TrialResult

_DTYPES: dict[Any, str] = {str: "string", str | None: "string", int: "int64", bool: "bool"}
_DTYPES[float | None] = "float64"
_PEOPLE = {
    "trial_id": "string",
    "person": "string",
    "owner": "string",
    "split": "string",
    "scorer": "string",
    "attack": "string",
    "leaked": "boolean",
    "forgotten": "boolean",
    "attack_step": "Int64",
}

TrialResults = Mapping[str, TrialResult]


def _in_order(run: RunManifest, records: TrialResults) -> Iterator[tuple[TrialInfo, TrialResult]]:
    return ((trial, records[trial.trial_id]) for trial in run.trials if trial.trial_id in records)


def _table(rows: list[dict[str, Any]], dtypes: Mapping[str, str]) -> pd.DataFrame:
    """Build a table that starts with the given columns and types, even if it has no rows."""
    columns = list(dict.fromkeys([*dtypes, *(key for row in rows for key in row)]))
    return pd.DataFrame(rows, columns=columns).astype(dtypes).copy()  # the copy defragments it


def _verdict_columns(last: Report) -> dict[str, Any]:
    current, evidence = last.protocol == protocol.VERSION, last.evidence
    if last.verdict == "no_trace" and not current:
        older = f"This verdict is from the older protocol {last.protocol}, and does not count"
        evidence = f"{older} until the sweep is run again. {evidence}"
    columns = last.model_dump(include={"verdict", "protocol", "threat_model"})
    return columns | {"passed": last.passed and current, "evidence": evidence}


def _scale(entry: TrialInfo, last: Report) -> float | None:
    """Return the scale that a trial used, or None if that is no number."""
    return entry.scale if isinstance(entry.scale, int | float) else last.scale


def results_table(manifest: RunManifest, records: TrialResults) -> pd.DataFrame:
    rows = [
        {
            **entry.model_dump(),
            "scale": _scale(entry, record.last),
            **record.last.model_dump(include={"seconds", "status", "error"}),
            **_verdict_columns(record.last),
            **record.last.values,
            "why_null": json.dumps(record.last.reasons),
        }
        for entry, record in _in_order(manifest, records)
    ]
    dtypes = {name: _DTYPES[field.annotation] for name, field in TrialInfo.model_fields.items()}
    dtypes |= {"scale": "float64", "seconds": "float64", "status": "string", "error": "string"}
    dtypes |= {"verdict": "string", "passed": "bool", "protocol": "Int64"}
    dtypes |= {"evidence": "string", "threat_model": "string"}
    metrics = [*HEADLINE, "loss", "conflict_rate", *manifest.metrics, *manifest.require]
    dtypes |= dict.fromkeys(metrics, "float64")
    dtypes["why_null"] = "string"
    goal = Goal.of_run(manifest)
    results = add_front_columns(_table(rows, dtypes), goal)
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
    in_training = {name for _, report in streamed if not report.status for name in report.values}
    metrics += sorted(in_training - {*metrics})
    # A method that never trains reports step 0 twice, and then the final report stands.
    rows = {
        (trial_id, report.step, report.request): {
            "trial_id": trial_id,
            "step": report.step,
            "seconds": report.seconds,
            **{name: report.values.get(name) for name in metrics},
            "request": report.request,
        }
        for trial_id, report in streamed
    }
    dtypes = {"trial_id": "string", "step": "int64"}
    dtypes |= dict.fromkeys(["seconds", *metrics], "float64")
    return _table(list(rows.values()), dtypes | {"request": "int64"})


def people_table(records: TrialResults) -> pd.DataFrame:
    rows = [{"trial_id": i, **dict(row)} for i, r in records.items() for row in r.last.people]
    return _table(rows, _PEOPLE)


def trial_tests_table(records: TrialResults) -> pd.DataFrame:
    rows = [{"trial_id": i, **row} for i, r in records.items() for row in tests_table(r.last.tests)]
    return _table(rows, dict.fromkeys(["trial_id", "test", "outcome", "finding"], "string"))
