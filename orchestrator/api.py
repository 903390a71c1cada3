"""The functions that `orchestrator` offers. Each imports what it needs, as the commands do."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike, fspath
from typing import TYPE_CHECKING, Any

from lacuna.common.errors import InputError, Source
from lacuna.common.files import user_path
from orchestrator.interrupts import signals_as_interrupts

if TYPE_CHECKING:
    import optuna
    import pandas as pd
    from matplotlib.figure import Figure

    from orchestrator.reporting.reading import ReportRequest

Runs = str | PathLike[str] | Sequence[str | PathLike[str]]


def run_sweep(
    file: str | PathLike[str] | Mapping[str, Any],
    out: str | PathLike[str] | None = None,
    address: str | None = None,
    max_trials: int | None = None,
) -> "pd.DataFrame":
    """Run or resume a sweep, as `lacuna sweep` does. Ray must not be running in this process.

    Args:
        file: The sweep file, or a dict of its keys with paths from the working directory.
        out: The run folder, on a disk or in S3. The default is `runs/NAME`.
        address: The Ray cluster to join. By default a private Ray starts on this machine.
        max_trials: The most trials to start, each method in turn.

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
        plan = replace(plan, max_trials=max_trials)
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

    return as_studies(_request("load_studies", folder, {}).data, storage)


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


def plot_pareto(
    run: Runs,
    width: float | None = None,
    *,
    labels: Mapping[str, str] | None = None,
    order: Sequence[str] = (),
    omit: Sequence[str] = (),
    error_bars: bool = False,
    verdicts: bool = True,
    objectives: Sequence[str] | None = None,
    require: Mapping[str, float] | None = None,
    steps: bool = False,
) -> "Figure":
    """Draw the Pareto figure, with a panel for each testbed.

    Args:
        run: A run folder, or several.
        width: The inches that it will take in print. The default is 3.25, or 6.75 for more panels.
        labels: Your text for a method, testbed, metric, verdict or key of the legend.
        order: The methods or testbeds to show first.
        omit: The methods to leave out.
        error_bars: Whether to draw the 95% intervals of rates.
        verdicts: Whether to write verdicts beside the points.
        objectives: The metrics of the fronts. The default is the sweep's.
        require: The bound that each metric must meet. The default is the sweep's.
        steps: Whether streamed steps compete too.

    Returns:
        A matplotlib figure.

    Example:
        >>> plot_pareto("runs/npo", width=3.25, labels={"npo": "NPO"}).savefig("front.pdf")
    """
    from orchestrator.reporting.figures.pareto import draw_fronts
    from orchestrator.reporting.figures.style import styled

    look = {"width": width, "labels": labels or {}, "order": order, "omit": omit}
    look |= {"error_bars": error_bars, "verdicts": verdicts}
    request = _request(
        "plot_pareto", run, look, objectives=objectives, require=require, steps=steps
    )
    with styled():
        return draw_fronts(request.data)


def plot_sizes(
    run: Runs,
    width: float | None = None,
    *,
    objectives: Sequence[str] | None = None,
    require: Mapping[str, float] | None = None,
    **look: Any,
) -> "Figure":
    """Draw the objectives of each method's compared settings against the model's size.

    Args:
        run: A run folder, or several.
        width: The inches that it will take in print.
        objectives: The metrics, which also choose the settings. The default is the sweep's.
        require: The bound that each metric must meet. The default is the sweep's.
        look: `labels`, `order`, `omit` and `error_bars`, as for `plot_pareto`.

    Returns:
        A matplotlib figure.

    Example:
        >>> plot_sizes("runs/sizes", error_bars=True).savefig("sizes.pdf")
    """
    from orchestrator.reporting.figures.style import styled
    from orchestrator.reporting.figures.tuning import draw_sizes
    from orchestrator.reporting.tuning import sizes_table

    look["width"] = width
    request = _request("plot_sizes", run, look, objectives=objectives, require=require)
    if not len(sizes := sizes_table(request.comparison(None, None, None))):
        raise InputError(f"{request.place}: no method has results on models of two sizes")
    with styled():
        return draw_sizes(request.data, sizes)


def report(
    run: Runs,
    out: str | PathLike[str] | None = None,
    *,
    objectives: Sequence[str] | None = None,
    require: Mapping[str, float] | None = None,
    steps: bool = False,
    show_secrets: bool = False,
    **look: Any,
) -> "pd.DataFrame":
    """Write the tables, the figures and the page, as `lacuna report` does.

    Args:
        run: A run folder, or several.
        out: Where to write. The default is the one run folder.
        objectives: The metrics of the fronts. The default is the sweep's.
        require: The bound that each metric must meet. The default is the sweep's.
        steps: Whether streamed steps compete too.
        show_secrets: Whether to write real people's data, if the trials hold it.
        look: `width`, `labels`, `order`, `omit`, `error_bars` and `verdicts`, as for `plot_pareto`.

    Returns:
        One row for each configuration, with its means and intervals.

    Example:
        >>> configurations = report("runs/npo", "paper", width=3.25)
    """
    keys: dict[str, Any] = {"objectives": objectives, "require": require, "steps": steps}
    request = _request("report", run, look, out, show_secrets=show_secrets, **keys)
    request.write()
    return request.data.points


def compare(
    run: Runs,
    baseline: str | None = None,
    *,
    metrics: Sequence[str] | None = None,
    budget: int | None = None,
    out: str | PathLike[str] | None = None,
    objectives: Sequence[str] | None = None,
    require: Mapping[str, float] | None = None,
    show_secrets: bool = False,
    **look: Any,
) -> "pd.DataFrame":
    """Test whether each method beats a baseline, and write the report, as `lacuna compare` does.

    Args:
        run: A run folder, or several.
        baseline: The method to beat. The default is `simnpo`, or the first.
        metrics: What to test. The default is the objectives.
        budget: The configurations of each method that count. The default is the fewest.
        out: Where to write. The default is the one run folder.
        objectives: The metrics of the fronts. The default is the sweep's.
        require: The bound that each metric must meet. The default is the sweep's.
        show_secrets: Whether to write real people's data, if the trials hold it.
        look: As for `report`.

    Returns:
        One row for each method on each testbed, with the columns of `comparison.csv`.

    Example:
        >>> print(compare("runs/npo", "npo")[["label", "verdict", "forgetting_difference"]])
    """
    keys: dict[str, Any] = {"objectives": objectives, "require": require}
    request = _request("compare", run, look, out, show_secrets=show_secrets, **keys)
    if budget is not None and budget < 1:
        raise InputError(f"compare: budget: expected 1 or more, got {budget}")
    request.write(comparison := request.comparison(baseline, _listed(metrics), budget))
    return comparison.table


def _request(
    function: str,
    run: Runs,
    look: Mapping[str, Any],
    out: str | PathLike[str] | None = None,
    objectives: Sequence[str] | None = None,
    **keys: Any,
) -> "ReportRequest":
    from orchestrator.reporting.presentation import Presentation
    from orchestrator.reporting.reading import ReportRequest
    from orchestrator.storage.run_folder import RunFolder

    folders, source = [RunFolder(fspath(folder)) for folder in _listed(run)], Source(function)
    if not folders:
        raise InputError(f"{source.at('run')}: expected one or more run folders")
    keys |= {"objectives": _listed(objectives), "look": Presentation.parse(look, source)}
    return ReportRequest(folders, source.at, user_path(out) if out else None, **keys)


def _listed(value: Any) -> Any:
    """Read one name or path as a list of one."""
    return [value] if isinstance(value, str | PathLike) else value
