"""Sweeps from Python: `run_sweep`, `load_results`, `load_studies` and `pareto_front`."""

from collections.abc import Mapping, Sequence
from os import PathLike, fspath
from typing import TYPE_CHECKING, Any

from lacuna.common.files import user_path
from orchestrator.interrupts import signals_as_interrupts

if TYPE_CHECKING:
    import optuna
    import pandas as pd

__all__ = ["load_results", "load_studies", "pareto_front", "run_sweep"]


def run_sweep(
    file: str | PathLike[str] | Mapping[str, Any],
    out: str | PathLike[str] | None = None,
    address: str | None = None,
) -> "pd.DataFrame":
    """Run or resume a sweep, as `lacuna sweep` does. Ray must not be running in this process.

    Args:
        file: The sweep file, or a dict of its keys with paths from the working directory.
        out: The run folder, on a disk or in S3. The default is `runs/NAME`.
        address: The Ray cluster to join. By default a private Ray starts on this machine.

    Returns:
        One row for each trial, with the columns of `results.parquet`.

    Raises:
        InputError: The sweep file is wrong. Nothing has been trained then.

    Example:
        >>> results = run_sweep({"testbeds": ["tiny"], "methods": ["npo"]}, out="runs/npo")
    """
    with signals_as_interrupts():
        from orchestrator.planning.planner import plan_sweep
        from orchestrator.running import run_plan

        plan = plan_sweep(file if isinstance(file, Mapping) else user_path(file))
        return run_plan(plan, fspath(out or plan.default_folder), address)


def load_results(folder: str | PathLike[str]) -> "pd.DataFrame":
    """Read the results of a sweep, even while it still runs.

    Args:
        folder: The run folder, on a disk or in S3.

    Returns:
        One row for each trial that has ended, with the columns of `results.parquet`.

    Example:
        >>> print(load_results("runs/npo")[["method", "verdict", "evidence"]])
    """
    from orchestrator.results.tables import results_table
    from orchestrator.storage.run_folder import RunFolder

    run = RunFolder(fspath(folder))
    manifest = run.read_manifest()
    return results_table(manifest, run.records(manifest))


def load_studies(
    folder: str | PathLike[str], storage: str | None = None
) -> "dict[str, optuna.Study]":
    """Open each search or grid of a sweep as an Optuna study.

    Args:
        folder: The run folder, on a disk or in S3.
        storage: Where to store the studies too, such as `sqlite:///studies.db` for
            optuna-dashboard. A study of the same name there is replaced.

    Returns:
        A study for each method that was tuned on a testbed, by its name. Each of its trials is a
        configuration, with the means of the objectives.

    Example:
        >>> for name, study in load_studies("runs/npo").items():
        ...     print(name, study.trials_dataframe())
    """
    from orchestrator.reporting.optuna_studies import as_studies
    from orchestrator.reporting.report_data import ReportData
    from orchestrator.storage.run_folder import RunFolder

    run = RunFolder(fspath(folder))
    manifest = run.read_manifest()
    return as_studies(ReportData.of(manifest, run.records(manifest)), storage)


def pareto_front(
    results: "pd.DataFrame",
    objectives: Sequence[str] | None = None,
    require: Mapping[str, float] | None = None,
) -> "pd.DataFrame":
    """Find the Pareto front of each testbed.

    Args:
        results: A table from `run_sweep` or `load_results`, or some of its rows.
        objectives: The metrics to trade off. The default is the sweep's.
        require: The bound that each metric must meet. The default is the sweep's.

    Returns:
        One row for each configuration on a front, with its means across seeds.

    Example:
        >>> front = pareto_front(load_results("runs/npo"), ["forgetting", "utility"])
    """
    from orchestrator.results.pareto import Goal, configurations

    table = configurations(results, Goal.of(results, objectives, require))
    return table[table["on_front"]].reset_index(drop=True)
