"""Sweeps from Python: `run_sweep`, `load_results` and `pareto_front`."""

from collections.abc import Mapping, Sequence
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.import_path import without_user_folders

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["load_results", "pareto_front", "run_sweep"]


def run_sweep(
    file: str | PathLike[str], out: str | PathLike[str] | None = None, address: str | None = None
) -> "pd.DataFrame":
    """Run or resume a sweep file in the run folder `out`, and return its results."""
    with without_user_folders():
        from orchestrator.planning.planner import plan_sweep
        from orchestrator.running import run_plan

        plan = plan_sweep(Path(file))
        return run_plan(plan, fspath(out or plan.default_folder), address)


def load_results(folder: str | PathLike[str]) -> "pd.DataFrame":
    """One row for each trial that has ended in a run folder, whether or not the run has."""
    from orchestrator.results.tables import results_table
    from orchestrator.storage.run_folder import RunFolder

    run = RunFolder(fspath(folder))
    manifest = run.read_manifest()
    return results_table(manifest, run.records(manifest))


def pareto_front(
    results: "pd.DataFrame",
    objectives: Sequence[str] | None = None,
    require: Mapping[str, float] | None = None,
) -> "pd.DataFrame":
    """The configurations on the Pareto fronts of `results`, averaged across seeds.

    `objectives` and `require` default to the sweep's own.
    """
    from orchestrator.results.pareto import Goal, configurations

    table = configurations(results, Goal.of(results, objectives, require))
    return table[table["on_front"]].reset_index(drop=True)
