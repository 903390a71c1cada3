"""Writes a run's tables, plots and page, all of which can be made again from the records."""

from pathlib import Path

import pandas as pd

from lacuna.common.csv_text import as_text
from lacuna.common.files import private_files, write_tables, write_text
from orchestrator.progress.console import print_note
from orchestrator.reporting import comparison, style, tuning
from orchestrator.reporting.against_baseline import BaselineComparison
from orchestrator.reporting.lacuna_table import LacunaTable
from orchestrator.reporting.page import page
from orchestrator.reporting.paper_tables import comparison_as_tex, fronts_as_tex
from orchestrator.reporting.plot import draw_fronts
from orchestrator.reporting.report_data import ReportData
from orchestrator.reporting.views import Views
from orchestrator.storage.exported import replacing
from orchestrator.storage.run_folder import ANALYSIS, DETAILS, FIGURES

_ONLY_WITH_ROWS = ("search", "ranges", "scales", "sizes")


def export_tables(folder: Path, data: ReportData) -> None:
    """Write the parquet tables alone, and leave an earlier report as it is."""
    with private_files(data.holds_secrets), replacing(folder, print_note, f"{DETAILS}/") as draft:
        _write_parquet(draft, data)


def export(
    folder: Path,
    data: ReportData,
    against: BaselineComparison | None = None,
    *,
    views: bool = False,
) -> None:
    """Write every export. Without `views`, older views are removed, since they are stale."""
    with private_files(data.holds_secrets), replacing(folder, print_note) as draft:
        _write_parquet(draft, data)
        if data.manifest.command == "sweep" and data.panels:
            _write_report(draft, against or BaselineComparison.of(data), views)


def as_csv(table: pd.DataFrame) -> str:
    """Write a table as CSV, in which users' text stays text."""
    texts = table.select_dtypes(exclude=["number", "bool"]).map(as_text)
    return table.assign(**texts).rename(columns=as_text).to_csv(index=False)


def _write_parquet(folder: Path, data: ReportData) -> None:
    write_tables(folder, {"results": data.results, "steps": data.steps, "people": data.people})
    write_tables(folder, {"tests": data.tests})
    write_tables(folder / DETAILS, data.details)


def _write_report(folder: Path, against: BaselineComparison, views: bool) -> None:
    data, points = against.data, against.data.points
    write_text(folder / "comparison.csv", as_csv(against.table))
    write_text(folder / "comparison.tex", comparison_as_tex(against))
    tables = {
        "methods": comparison.methods_table(data),
        "matched": comparison.matched_table(data),
        "importance": tuning.importance_table(data),
        "search": tuning.search_table(data),
        "ranges": data.ranges,
        "scales": tuning.scale_curves(data),
        "sizes": tuning.sizes_table(against),
    }
    for name, table in (tables | {"configurations": points}).items():
        if len(table) or name not in _ONLY_WITH_ROWS:
            write_text(folder / ANALYSIS / f"{name}.csv", as_csv(table))
    write_text(folder / "pareto.csv", as_csv(points[points["on_front"]]))
    write_text(folder / "pareto.tex", fronts_as_tex(data))
    if (lacuna := LacunaTable(data)).applies:
        write_text(folder / ANALYSIS / "lacuna.csv", as_csv(lacuna.figures))
        write_text(folder / ANALYSIS / "jaccard.csv", as_csv(lacuna.jaccard))
        write_text(folder / ANALYSIS / "lacuna.tex", lacuna.as_tex())
    with style.styled():
        style.save(draw_fronts(data), folder / "pareto")
        if len(tables["scales"]):
            style.save(tuning.draw_scales(tables["scales"]), folder / FIGURES / "scales")
        if len(tables["sizes"]):
            style.save(tuning.draw_sizes(data, tables["sizes"]), folder / FIGURES / "sizes")
        if views:
            for name, figure in Views(data).figures():
                style.save(figure, folder / FIGURES / name)
    files = sorted(file.relative_to(folder).as_posix() for file in folder.rglob("*.*"))
    write_text(folder / "report.html", page(against, tables, files))
