"""The commands `lacuna status`, `lacuna report` and `lacuna compare`."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from lacuna.common.errors import InputError
from lacuna.common.files import claim_output
from orchestrator.cli import options
from orchestrator.progress.console import make_console, print_note, printable

if TYPE_CHECKING:
    from orchestrator.reporting.report_data import ReportData
    from orchestrator.results.pareto import Goal
    from orchestrator.storage.run_folder import RunFolder


def status(
    folder: Annotated[str, Argument(metavar="DIR", help="A run folder, or s3://...")],
) -> None:
    """Show how far a run has come, and its current front."""
    from orchestrator.progress.summary import print_summary
    from orchestrator.results.tables import results_table
    from orchestrator.storage.run_folder import RunFolder

    stored = RunFolder(folder)
    manifest = stored.read_manifest()
    print_summary(make_console(), manifest, results_table(manifest, stored.records(manifest)))


_Folders = Annotated[list[str], Argument(metavar="DIR...", help="Run folders, or s3://...")]
_Objectives = Annotated[
    str | None, Option(metavar="A,B", help="The metrics of the fronts. [default: the sweep's]")
]
_Require = Annotated[
    list[str] | None,
    Option(metavar="METRIC=BOUND", help="In place of the sweep's. May be repeated, or `none`."),
]
_Out = Annotated[
    Path | None, Option(metavar="DIR", help="Where to write. [default: the one run folder]")
]
_FILES = "report.html, pareto.*, comparison.*, analysis/, figures/"


def report(
    folders: _Folders,
    objectives: _Objectives = None,
    require: _Require = None,
    steps: Annotated[bool, Option("--steps", help="Let streamed steps compete too.")] = False,
    show_secrets: options.ShowSecrets = False,
    out: _Out = None,
) -> None:
    """Write the tables, figures and report.html, also of an unfinished run."""
    from orchestrator.progress.summary import print_summary
    from orchestrator.reporting.exports import export

    first, data = _read(folders, out, objectives, require, show_secrets, steps=steps)
    with _destination(first, folders, out) as path:
        export(path, data, views=True)
    print_summary(make_console(), data.manifest, data.results, data.candidates)
    if data.manifest.command == "sweep":
        print(printable(f"\nIn {out or first}: {_FILES}"))


def compare(
    folders: _Folders,
    baseline: Annotated[
        str | None, Option(metavar="M", help="The method to beat. [default: simnpo, or the first]")
    ] = None,
    metrics: Annotated[
        str | None, Option(metavar="A,B", help="What to test. [default: the objectives]")
    ] = None,
    budget: Annotated[
        int | None,
        Option(metavar="N", min=1, help="Configurations of each method. [default: the fewest]"),
    ] = None,
    objectives: _Objectives = None,
    require: _Require = None,
    show_secrets: options.ShowSecrets = False,
    out: _Out = None,
) -> None:
    """Test whether each method beats a baseline, and write the report with that table."""
    from orchestrator.reporting.against_baseline import BaselineComparison, print_comparison
    from orchestrator.reporting.exports import export

    first, data = _read(folders, out, objectives, require, show_secrets)
    if data.manifest.command != "sweep" or not len(data.results):
        raise InputError(f"{first}: a comparison needs a sweep's finished trials, or several runs")
    tested = None if metrics is None else options.listed(metrics, "--metrics")
    comparison = BaselineComparison.of(data, baseline, tested, budget)
    with _destination(first, folders, out) as path:
        export(path, data, comparison, views=True)
    print_comparison(make_console(), comparison)
    print(printable(f"\nIn {out or first}: {_FILES}"))


def _read(
    folders: Sequence[str],
    out: Path | None,
    objectives: str | None,
    require: Sequence[str] | None,
    show_secrets: bool,
    *,
    steps: bool = False,
) -> tuple["RunFolder", "ReportData"]:
    """Merge the run folders under the goal that the flags give. Return the first, and the data."""
    from orchestrator.reporting.merging import merged
    from orchestrator.reporting.report_data import ReportData
    from orchestrator.results.pareto import Goal
    from orchestrator.storage.run_folder import RunFolder

    if len(folders) > 1 and not out:
        raise InputError("--out: a report on several run folders needs a folder of its own")
    stored = [RunFolder(folder) for folder in folders]
    manifest, records = merged(stored, print_note)
    goal = Goal.of_run(manifest)
    if objectives is not None:
        goal = replace(goal, objectives=options.listed(objectives, "--objectives"))
    if require:
        goal = replace(goal, require=_bounds(require, goal), if_measured=[])
    if objectives is not None or require or len(folders) > 1:
        goal.check(flags=True)
    manifest = manifest.model_copy(update=vars(goal))
    data = ReportData.of(manifest, records, with_steps=steps, show_secrets=show_secrets)
    if show_secrets and data.masked:
        print_note("these trials were stored without secrets; run them again with --show-secrets")
    elif data.holds_secrets:
        place = out or stored[0]
        print_note(f"the report in {place} holds real people's data; only you can read it")
    return stored[0], data


def _destination(
    first: "RunFolder", folders: Sequence[str], out: Path | None
) -> AbstractContextManager[Path]:
    """Return the one run folder, or else `out`, which must be new or hold an earlier report."""
    if not out or (len(folders) == 1 and out.resolve() == first.path.resolve()):
        return first.exporting()
    return claim_output(out, "--out", ".report")


def _bounds(texts: Sequence[str], goal: "Goal") -> dict[str, float]:
    bounds = {}
    for text in options.listed(",".join(texts), "--require"):
        if text == "none":
            continue
        name, _, number = text.partition("=")
        name, sign = name.rstrip("<> "), {">": 1, "<": -1}.get(name[-1:])
        try:
            bounds[name] = float(number)
        except ValueError:
            bounds[name] = math.nan
        if not math.isfinite(bounds[name]):
            raise InputError(f"--require {text}: expected METRIC=BOUND, such as utility=0.9")
        if sign and goal.metrics.get(name) and sign != goal.sign(name):
            raise InputError(f"--require {text}: {goal.metrics[name]} is better for {name}")
    return bounds
