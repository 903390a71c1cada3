"""The commands `lacuna report` and `lacuna compare`."""

import math
from collections.abc import Sequence
from dataclasses import replace
from inspect import signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from lacuna.common.errors import InputError
from orchestrator.cli import options
from orchestrator.cli.flags import FlagSource
from orchestrator.progress.console import json_or_text, make_console, printable

if TYPE_CHECKING:
    from orchestrator.reporting.reading import ReportRequest
    from orchestrator.storage.run_folder import RunFolder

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
_Width = Annotated[
    float | None, Option(metavar="INCHES", help="Of figures and tables. [default: 3.25 or 6.75]")
]
_Labels = Annotated[
    list[str] | None,
    Option("--label", metavar="NAME=TEXT", help="Renames a method, testbed, metric or legend key."),
]
_Order = Annotated[
    list[str] | None, Option(metavar="A,B", help="The methods or testbeds to show first.")
]
_Omit = Annotated[
    list[str] | None, Option(metavar="A,B", help="Methods to show only as ablations.")
]
_ErrorBars = Annotated[bool, Option("--error-bars", help="Draw the rates' 95% intervals.")]
_NoVerdicts = Annotated[bool, Option("--no-verdicts", help="Print no verdicts in them.")]
_FILES = "report.html, pareto.*, comparison.*, analysis/, figures/"


def _request(
    folders: _Folders,
    objectives: _Objectives = None,
    require: _Require = None,
    show_secrets: options.ShowSecrets = False,
    out: _Out = None,
    width: _Width = None,
    labels: _Labels = None,
    order: _Order = None,
    omit: _Omit = None,
    error_bars: _ErrorBars = False,
    no_verdicts: _NoVerdicts = False,
) -> "ReportRequest":
    """Read the flags that both commands take."""
    from orchestrator.reporting.presentation import Presentation
    from orchestrator.reporting.reading import ReportRequest
    from orchestrator.storage.run_folder import RunFolder

    source, stored = FlagSource("the report"), [RunFolder(folder) for folder in folders]
    source.flags = {"labels": "--label"}
    look: dict[str, Any] = {"width": width, "error_bars": error_bars, "verdicts": not no_verdicts}
    for key, texts in (("order", order), ("omit", omit)):
        look[key] = [name for text in texts or () for name in options.listed(text, source.at(key))]
    look["labels"] = dict(map(_label, labels or ()))
    return ReportRequest(
        stored,
        source.at,
        out,
        _listed(objectives, "--objectives"),
        _bounds(require, stored[0]) if require else None,
        show_secrets=show_secrets,
        look=Presentation.parse(look, source),
    )


_report_flags = options.flags_in_place_of(
    "request", signature(_request).parameters.values(), _request
)


@_report_flags
def report(
    request: "ReportRequest",
    steps: Annotated[bool, Option("--steps", help="Let streamed steps compete too.")] = False,
) -> None:
    """Write the tables, figures and report.html, also of an unfinished run."""
    from orchestrator.progress.summary import print_summary

    request = replace(request, steps=steps)
    request.write()
    data = request.data
    print_summary(make_console(), data.manifest, data.results, data.candidates)
    if data.manifest.command == "sweep":
        print(printable(f"\nIn {request.place}: {_FILES}"))


@_report_flags
def compare(
    request: "ReportRequest",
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
    as_json: options.Json = False,
) -> None:
    """Test whether each method beats a baseline, and write the report with that table."""
    from orchestrator.reporting.printed_comparison import comparison_record, print_comparison

    with json_or_text(as_json) as record:
        comparison = request.comparison(baseline, _listed(metrics, "--metrics"), budget)
        request.write(comparison)
        if as_json:
            return record.update(comparison_record(comparison), folder=request.place)
        for table in (comparison, *comparison.ablations):
            print_comparison(make_console(), table)
        print(printable(f"\nIn {request.place}: {_FILES}"))


def _listed(text: str | None, flag: str) -> list[str] | None:
    return None if text is None else options.listed(text, flag)


def _label(text: str) -> tuple[str, str]:
    name, equals, label = text.partition("=")
    if not equals:
        raise InputError(f"--label {text}: expected NAME=TEXT, such as npo=NPO")
    return name.strip(), label.strip()


def _bounds(texts: Sequence[str], folder: "RunFolder") -> dict[str, float]:
    from orchestrator.results.pareto import Goal

    goal, bounds = Goal.of_run(folder.read_manifest()), {}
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
