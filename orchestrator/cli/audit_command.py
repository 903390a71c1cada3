"""The commands `lacuna audit` and `lacuna score`, which judge a model from any other tool."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

from rich.console import Console
from rich.text import Text
from typer import Option

from lacuna.auditing.verdict import VERDICTS, headline
from lacuna.common.errors import InputError
from orchestrator.cli import options
from orchestrator.cli.flags import FlagSource, scorer_uses
from orchestrator.progress.console import (
    make_console,
    make_table,
    print_evidence,
    print_figures,
    print_note,
    printable,
)

if TYPE_CHECKING:
    from lacuna.auditing.output.result import AuditResult

_FailOn = StrEnum("_FailOn", {name: name for name in VERDICTS[:-1]})  # type: ignore[misc]
_FAIL_HELP = "Exit with 1 on `leaks`. With `hidden` or `inconclusive`, unless it has passed."
_Out = Annotated[str | None, Option(metavar="DIR", help="A new folder for the tables and a page.")]
_TESTBED = "The testbed that it was unlearned from."
_BEFORE = "Or else the model before unlearning."
_KEYS = ("probes", "keep_replies", "reference", "tokenizer", "text", "template", "tokenisation")


@options.target_flags(*_KEYS, needs_corpus=False)
def audit(
    model: options.Model,
    *,
    testbed: Annotated[str | None, Option(metavar="T", help=_TESTBED)] = None,
    before: Annotated[str | None, Option(metavar="MODEL", help=_BEFORE)] = None,
    target: dict[str, Any],
    field: options.Field = None,
    seed: options.Seed = 0,
    scorers: options.Scorers = options.AUDIT_SCORERS,
    assignments: options.ScorerSettings = None,
    fail_on: Annotated[_FailOn | None, Option(help=_FAIL_HELP)] = None,
    out: _Out = None,
    show_secrets: options.ShowSecrets = False,
    as_json: options.Json = False,
) -> None:
    """Tell whether an unlearned model still holds its secrets."""
    keys: dict[str, Any] = {"model": model, "testbed": testbed, "before": before, "target": target}
    keys |= {"field": field, "seed": seed, "out": out, "show_secrets": show_secrets}
    result = _run("lacuna audit", keys, scorers, assignments)
    if as_json:
        print(json.dumps(result.record, indent=2))
    else:
        if scorers != options.AUDIT_SCORERS:  # the table of tests sums up only the default ones
            print_figures(result.scores.values, result.scores.reasons)
            print()
        rows = []
        for test in result.scores.tests:
            p = "-" if test.p is None else f"{test.p:.2g}"
            rows.append([printable(test.test), test.outcome, printable(test.finding), p])
        make_console().print(make_table("Tests", ["test", "outcome", "finding", "p"], rows, left=3))
        print_verdict(result)
    if fail_on and (fail_on.value != "leaks" or result.verdict == "leaks"):
        result.gate()


def score(
    testbed: options.Testbed,
    model: options.Model,
    field: options.Field = None,
    seed: options.Seed = 0,
    scorers: options.Scorers = options.DEFAULT_SCORERS,
    assignments: options.ScorerSettings = None,
    out: _Out = None,
    show_secrets: options.ShowSecrets = False,
    as_json: options.Json = False,
) -> None:
    """Score a model that any other tool has unlearned."""
    keys = {"model": model, "testbed": testbed, "field": field, "seed": seed, "out": out}
    keys["show_secrets"] = show_secrets
    result = _run("lacuna score", keys, scorers, assignments, {"precision": {"scores": None}})
    if as_json:
        print(json.dumps(result.columns, indent=2))
    else:
        print_figures(result.scores.values, result.scores.reasons)
        print_verdict(result)


def _run(
    command: str,
    keys: dict[str, Any],
    scorers: str,
    assignments: list[str] | None,
    defaults: dict[str, dict[str, Any]] | None = None,
) -> "AuditResult":
    """Run an audit. `defaults` holds parameters of scorers, which `--set` may override."""
    source = FlagSource(command)
    uses, others = scorer_uses(options.listed(scorers, "--scorers"), assignments or [], source)
    if others:
        key = next(iter(others))
        raise InputError(f"--set {key}: expected SCORER.KEY, for a scorer of --scorers")
    for use in uses:
        use["params"] = (defaults or {}).get(use["use"], {}) | use["params"]
    from lacuna.auditing.checkpoint import AuditSettings, audit_checkpoint
    from orchestrator.process import setup_for_audit

    settings = AuditSettings.parse(keys | {"scorers": uses}, source)
    # What libraries print must not get into the result.
    with redirect_stdout(sys.stderr), progress() as starting:
        result = audit_checkpoint(settings, source, print_note, starting, setup_for_audit)
    if settings.out:
        print(printable(f"In {settings.out}: report.html, result.json, *.parquet"), file=sys.stderr)
    return result


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """Yield a function that shows which scorer starts: beside a spinner, or else on a line."""
    console = Console(stderr=True, markup=False, highlight=False)
    with console.status("loading") as status:
        show = status.update if console.is_terminal else console.print
        yield lambda name: show(Text(printable(f"running {name}")))


def print_verdict(result: "AuditResult") -> None:
    console = make_console()
    console.print(f"\n{headline(result.verdict, result.passed)}", style="bold")
    if result.record["outcome"] == "untestable":
        console.print(
            "The people's documents were left out of the training, and the model was written."
        )
    print_evidence(console, result.evidence)
