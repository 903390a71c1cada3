"""Writes a run's tables, plots and page, all of which can be made again from the records."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from lacuna.auditing.page import audit_page
from lacuna.auditing.verdict import tests_table
from lacuna.common.files import atomic
from orchestrator.progress.console import print_note
from orchestrator.reporting import comparison, style
from orchestrator.reporting.against_baseline import BaselineComparison
from orchestrator.reporting.latex import as_tex, comparison_as_tex
from orchestrator.reporting.page import page
from orchestrator.reporting.plot import draw_fronts
from orchestrator.reporting.report_data import ReportData
from orchestrator.reporting.table_formats import as_csv
from orchestrator.reporting.views import Views
from orchestrator.results.records import Report
from orchestrator.results.tables import detail_tables
from orchestrator.storage.exported import replacing
from orchestrator.storage.run_folder import ANALYSIS, DETAILS, FIGURES


def export_tables(folder: Path, data: ReportData) -> None:
    """Write the parquet tables alone, and leave an earlier report as it is."""
    with replacing(folder, print_note, stale=f"{DETAILS}/") as draft:
        _write_tables(draft, data)


def export(
    folder: Path,
    data: ReportData,
    against: BaselineComparison | None = None,
    *,
    views: bool = False,
    show_secrets: bool = False,
) -> None:
    """Write every export. Without `views`, older views are removed, since they are stale."""
    with replacing(folder, print_note) as draft:
        _write_tables(draft, data)
        if data.manifest.command == "sweep" and data.panels:
            _write_report(draft, against or BaselineComparison.of(data), views, show_secrets)


def _write_tables(folder: Path, data: ReportData) -> None:
    _write(folder, {"results": data.results, "steps": data.steps, "people": data.people})
    _write(folder / DETAILS, data.details)


def _write_report(
    folder: Path, against: BaselineComparison, views: bool, show_secrets: bool
) -> None:
    data, points = against.data, against.data.points
    _write_text(folder / "comparison.csv", as_csv(against.table))
    _write_text(folder / "comparison.tex", comparison_as_tex(against))
    tables = {
        "methods": comparison.methods_table(data),
        "matched": comparison.matched_table(data),
        "importance": comparison.importance_table(data),
    }
    for name, table in (tables | {"configurations": points}).items():
        _write_text(folder / ANALYSIS / f"{name}.csv", as_csv(table))
    _write_text(folder / "pareto.csv", as_csv(points[points["on_front"]]))
    _write_text(folder / "pareto.tex", as_tex(data))
    with style.styled():
        style.save(draw_fronts(data), folder / "pareto")
        for name, figure in Views(data).figures() if views else ():
            style.save(figure, folder / FIGURES / name)
    files = sorted(file.relative_to(folder).as_posix() for file in folder.rglob("*.*"))
    _write_text(folder / "report.html", page(against, tables, files, show_secrets=show_secrets))


def export_one(folder: Path, result: str, report: Report) -> None:
    """Write the scores of a model that another tool has unlearned."""
    _write_text(folder / "result.json", result + "\n")
    if report.people:
        _write(folder, {"people": pd.DataFrame(map(dict, report.people))})
    _write(folder / DETAILS, detail_tables([({}, report)]))


def export_audit(
    folder: Path, columns: Mapping[str, Any], report: Report, names: Mapping[str, str] | None
) -> None:
    """Write an audit's tables and its page, which is masked without the people's `names`."""
    export_one(folder, json.dumps(columns, indent=2), report)
    results = pd.DataFrame([{**columns, "why_null": json.dumps(columns["why_null"])}])
    tests = pd.DataFrame(tests_table(report.people, report.tests))
    _write(folder, {"results": results.astype(dict.fromkeys(report.values, float)), "tests": tests})
    _write_text(folder / "report.html", audit_page(columns, report, names))


def _write(folder: Path, tables: Mapping[str, pd.DataFrame]) -> None:
    for name, table in tables.items():
        with atomic(folder / f"{name}.parquet") as draft:
            table.to_parquet(draft, index=False)


def _write_text(file: Path, text: str) -> None:
    with atomic(file) as draft:
        draft.write_text(text, "utf-8", newline="")
