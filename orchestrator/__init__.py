"""Sweeps from Python: `run_sweep`, `load_results` and `pareto_front`."""

from collections.abc import Mapping, Sequence
from os import PathLike, fspath
from typing import TYPE_CHECKING, Any

from lacuna.common.files import user_path
from orchestrator.interrupts import signals_as_interrupts

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["load_results", "pareto_front", "run_sweep"]


def run_sweep(
    file: str | PathLike[str] | Mapping[str, Any],
    out: str | PathLike[str] | None = None,
    address: str | None = None,
) -> "pd.DataFrame":
    """Run or resume a sweep, and return its results with one row for each trial.

    Args:
        file: The sweep file, or a dict of its keys with paths from the working directory.
        out: The run folder, on a disk or in S3. The default is `runs/NAME`.
        address: The Ray cluster to join. By default a private Ray starts on this machine.
    """
    with signals_as_interrupts():
        from orchestrator.planning.planner import plan_sweep
        from orchestrator.running import run_plan

        plan = plan_sweep(file if isinstance(file, Mapping) else user_path(file))
        return run_plan(plan, fspath(out or plan.default_folder), address)


def load_results(folder: str | PathLike[str]) -> "pd.DataFrame":
    """Return a row for each trial that has ended, even while the sweep still runs."""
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
    """Return the configurations on the Pareto fronts, averaged across seeds.

    Args:
        results: A table from `run_sweep` or `load_results`, or some of its rows.
        objectives: Two or more metrics to trade off. The default is the sweep's.
        require: The bound that each metric must meet. The default is the sweep's.
    """
    from orchestrator.results.pareto import Goal, configurations

    table = configurations(results, Goal.of(results, objectives, require))
    return table[table["on_front"]].reset_index(drop=True)
