"""Writes a run's tables, plots and page, all of which can be made again from the records."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from lacuna.common.csv_text import as_text
from lacuna.common.files import private_files, write_tables, write_text
from orchestrator.progress.console import print_note
from orchestrator.reporting import comparison, tuning
from orchestrator.reporting.against_baseline import BaselineComparison
from orchestrator.reporting.figures import style
from orchestrator.reporting.figures.pareto import draw_fronts
from orchestrator.reporting.figures.tuning import draw_best_settings, draw_scales, draw_sizes
from orchestrator.reporting.figures.views import Views
from orchestrator.reporting.lacuna_table import LacunaTable
from orchestrator.reporting.page import page
from orchestrator.reporting.paper_tables import comparison_as_tex, fronts_as_tex, settings_as_tex
from orchestrator.reporting.report_data import ReportData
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
    analysis = {
        "methods": comparison.methods_table(data),
        "matched": comparison.matched_table(data),
        "importance": tuning.importance_table(data),
        "search": tuning.search_table(data),
        "ranges": data.ranges,
        "scales": tuning.scale_curves(data),
        "sizes": tuning.sizes_table(against),
    }
    tables = {
        f"{ANALYSIS}/{k}": t for k, t in analysis.items() if len(t) or k not in _ONLY_WITH_ROWS
    }
    tables |= {f"{ANALYSIS}/configurations": points, "pareto": points[points["on_front"]]}
    tables["comparison"] = against.table
    tex = {"pareto": fronts_as_tex(data), "comparison": comparison_as_tex(against)}
    if len(data.tried):
        tex["settings"] = settings_as_tex(against)
    if against.ablations:
        tables["ablation"] = pd.concat([ablation.table for ablation in against.ablations])
        tex["ablation"] = "".join(map(comparison_as_tex, against.ablations))
    if (lacuna := LacunaTable(data)).applies:
        tables |= {f"{ANALYSIS}/lacuna": lacuna.figures, f"{ANALYSIS}/jaccard": lacuna.jaccard}
        tex[f"{ANALYSIS}/lacuna"] = lacuna.as_tex()
    for name, table in tables.items():
        write_text(folder / f"{name}.csv", as_csv(table))
    for name, text in tex.items():
        write_text(folder / f"{name}.tex", text)
    with style.styled():
        for name, figure in _figures(data, analysis, views):
            style.save(figure, folder / name)
    empty = {f"{name}.{kind}" for name in tables if tables[name].empty for kind in ("csv", "tex")}
    files = {file.relative_to(folder).as_posix() for file in folder.rglob("*.*")}
    write_text(folder / "report.html", page(against, analysis, sorted(files - empty)))


def _figures(
    data: ReportData, analysis: Mapping[str, pd.DataFrame], views: bool
) -> Iterator[tuple[str, Figure]]:
    yield "pareto", draw_fronts(data)
    if len(curves := data.shown(analysis["scales"])):
        yield f"{FIGURES}/scales", draw_scales(data, curves)
    if len(sizes := analysis["sizes"]):
        yield f"{FIGURES}/sizes", draw_sizes(data, sizes)
        if figure := draw_best_settings(data, sizes):
            yield f"{FIGURES}/best_settings", figure
    if views:
        yield from ((f"{FIGURES}/{name}", figure) for name, figure in Views(data).figures())
