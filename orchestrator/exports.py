"""Writing a run's tables and its plot. All of them can be made again from the records."""

from pathlib import Path
from typing import Any

import pandas as pd

from lacuna.files import atomic
from orchestrator.pareto import Goal, configurations
from orchestrator.plot import draw_fronts
from orchestrator.records import Index
from orchestrator.tables import Records, people_table, results_table, steps_table


def export(folder: Path, index: Index, records: Records) -> pd.DataFrame:
    """Write every export into `folder`, and return the results."""
    results = results_table(index, records)
    tables = {
        "results": results,
        "steps": steps_table(index, records),
        "people": people_table(index, records),
    }
    for name, table in tables.items():
        with atomic(folder / f"{name}.parquet") as draft:
            table.to_parquet(draft, index=False)
    if index.command == "sweep":
        goal = Goal.of(results)
        points = configurations(results, goal)
        with atomic(folder / "pareto.csv") as draft:
            points[points["on_front"]].map(_as_text).to_csv(draft, index=False)
        panels = sorted({(each.n_params, each.testbed, each.field) for each in index.trials})
        with atomic(folder / "pareto.png") as draft:
            draw_fronts(points, panels, goal).savefig(draft, format="png", dpi=200)
    return results


def _as_text(cell: Any) -> Any:
    """Keep a spreadsheet from running a user's text as a formula."""
    if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{cell}"
    return cell
