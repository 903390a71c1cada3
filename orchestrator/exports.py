"""Writing a run's tables and its plot. All of them can be made again from the records."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from lacuna.files import atomic
from orchestrator.pareto import Goal, configurations
from orchestrator.plot import draw_fronts
from orchestrator.records import Index, Report
from orchestrator.run_folder import DETAILS
from orchestrator.tables import Records, detail_tables, people_table, results_table, steps_table


def export(folder: Path, index: Index, records: Records) -> pd.DataFrame:
    """Write every export into `folder`, and return the results."""
    results = results_table(index, records)
    tables = {
        "results": results,
        "steps": steps_table(index, records),
        "people": people_table(index, records),
    }
    ended = [each.trial_id for each in index.trials if each.trial_id in records]
    details = detail_tables(({"trial_id": each}, records[each].last) for each in ended)
    _write(folder, tables)
    _write(folder / DETAILS, details)
    for file in (folder / DETAILS).glob("*.parquet"):
        if file.stem not in details:  # of a scorer that the sweep no longer has
            file.unlink()
    if index.command == "sweep":
        goal = Goal.of(results)
        points = configurations(results, goal)
        with atomic(folder / "pareto.csv") as draft:
            points[points["on_front"]].map(_as_text).to_csv(draft, index=False)
        panels = sorted({(each.n_params, each.testbed, each.field) for each in index.trials})
        with atomic(folder / "pareto.png") as draft:
            draw_fronts(points, panels, goal).savefig(draft, format="png", dpi=200)
    return results


def export_one(folder: Path, result: str, report: Report) -> None:
    """Write what was found about a model from another tool."""
    with atomic(folder / "result.json") as draft:
        draft.write_text(result + "\n", "utf-8")
    _write(folder, {"people": pd.DataFrame(report.people)} if report.people else {})
    _write(folder / DETAILS, detail_tables([({}, report)]))


def _write(folder: Path, tables: Mapping[str, pd.DataFrame]) -> None:
    for name, table in tables.items():
        with atomic(folder / f"{name}.parquet") as draft:
            table.to_parquet(draft, index=False)


def _as_text(cell: Any) -> Any:
    """Keep a spreadsheet from running a user's text as a formula."""
    if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{cell}"
    return cell
