"""The commands that score a model from any other tool."""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from lacuna.common.files import require_new
from orchestrator.cli import options
from orchestrator.config.defaults import DEFAULT_SCORERS
from orchestrator.progress.console import printable
from orchestrator.results.records import Report

_Out = Annotated[Path | None, Option(metavar="DIR", help="A new folder for the tables.")]


def _weights(help_: str) -> Any:
    return Option(metavar="DIR", help=help_)


def score(
    testbed: options.Testbed,
    model: options.Model,
    field: options.Field = None,
    seed: options.Seed = 0,
    scorers: options.Scorers = DEFAULT_SCORERS,
    assignments: options.ScorerSettings = None,
    out: _Out = None,
    as_json: options.Json = False,
) -> None:
    """Score a model that any other tool has unlearned."""
    from orchestrator.cli.external_models import open_checked, score_model

    if out:
        require_new(out, "--out")
    names = options.listed(scorers, "--scorers")
    with redirect_stdout(sys.stderr):  # keep what libraries print out of the result
        opened = open_checked(testbed)
        columns, report = score_model(opened, model, field, seed, names, assignments or [])
    _print_result(columns, report, out, as_json)


def precision(
    before: Annotated[Path, _weights("The model before unlearning: a folder or one weight file.")],
    after: Annotated[Path, _weights("The same after unlearning.")],
    mask: Annotated[Path, Option(metavar="FILE", help="mask.safetensors, or LACUNA's mask.pt.")],
    pre: Annotated[Path | None, _weights("The model before injection.")] = None,
    twin_before: Annotated[Path | None, _weights("The unmasked twin.")] = None,
    twin_after: Annotated[Path | None, _weights("The twin after the same method.")] = None,
    other_field: Annotated[
        list[Path] | None, _weights("The model after unlearning another field. May be repeated.")
    ] = None,
    forget_groups: Annotated[
        str | None,
        Option(metavar="A,B", help="The groups to find. [default: the mask's testbed's, or 0,2,4]"),
    ] = None,
    scores: Annotated[
        str | None, Option(metavar="A,B", help="Only these AUCs, and no details.")
    ] = None,
    out: _Out = None,
    as_json: options.Json = False,
) -> None:
    """Measure localization from weight files alone."""
    from orchestrator.cli.external_models import localize

    if out:
        require_new(out, "--out")
    paths = {"--before": before, "--after": after, "--mask": mask, "--pre": pre}
    paths |= {"--twin-before": twin_before, "--twin-after": twin_after}
    groups = None if forget_groups is None else options.listed(forget_groups, "--forget-groups")
    names = None if scores is None else options.listed(scores, "--scores")
    report = localize(paths, other_field or [], groups, names)
    _print_result(report.values | {"why_null": report.reasons}, report, out, as_json)


def _print_result(columns: dict[str, Any], report: Report, out: Path | None, as_json: bool) -> None:
    result = json.dumps(columns, indent=2)
    if as_json:
        print(result)
    else:
        width = max(map(len, report.values), default=0) + 2
        for name, value in report.values.items():
            shown = f"null: {report.reasons.get(name, '')}" if value is None else f"{value:.6g}"
            print(printable(f"{name:<{width}}{shown.removesuffix(': ')}"))
        if report.verdict:
            print(printable(f"{'verdict':<{width}}{report.verdict}. {report.evidence}"))
    if out:
        from orchestrator.reporting.exports import export_one

        export_one(out, result, report)
