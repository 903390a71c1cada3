"""Writing a run's tables and its plot. All of them can be made again from the records."""

from collections import defaultdict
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

_CHUNK = 50


def export(folder: Path, index: Index, records: Records) -> pd.DataFrame:
    """Write every export into `folder`, and return the results."""
    streams, people, parts = {}, [], defaultdict(list)
    # A few records at a time: as Python objects, people's rows take many times their final room.
    for start in range(0, max(1, len(index.trials)), _CHUNK):
        some = index.model_copy(update={"trials": index.trials[start : start + _CHUNK]})
        own = {e.trial_id: records[e.trial_id] for e in some.trials if e.trial_id in records}
        people.append(people_table(some, own))
        for name, part in detail_tables(({"trial_id": k}, v.last) for k, v in own.items()).items():
            parts[name].append(part)
        for trial_id, record in own.items():
            reports = [*record.reports[:-1], record.brief().last]
            streams[trial_id] = record.model_copy(update={"reports": reports})
    results = results_table(index, streams)
    tables = {"results": results, "steps": steps_table(index, streams), "people": _joined(people)}
    details = {name: _joined(each) for name, each in parts.items()}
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


def _joined(parts: list[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat([each for each in parts if len(each)] or parts[:1], ignore_index=True)


def _write(folder: Path, tables: Mapping[str, pd.DataFrame]) -> None:
    for name, table in tables.items():
        with atomic(folder / f"{name}.parquet") as draft:
            table.to_parquet(draft, index=False)


def _as_text(cell: Any) -> Any:
    """Keep a spreadsheet from running a user's text as a formula."""
    if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{cell}"
    return cell
