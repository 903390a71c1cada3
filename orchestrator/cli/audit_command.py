"""The command `lacuna audit`, which gives the verdict on a checkpoint."""

import json
import sys
from contextlib import redirect_stdout
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from lacuna.auditing.verdict import VERDICTS, tests_table
from lacuna.common.errors import InputError, WorkError
from lacuna.common.files import require_new
from orchestrator.cli import options
from orchestrator.config.defaults import AUDIT_SCORERS
from orchestrator.progress.console import make_console, make_table, printable
from orchestrator.results.records import Report

_FailOn = StrEnum("_FailOn", {name: name for name in VERDICTS[:-1]})  # type: ignore[misc]
_FAIL_HELP = "Exit with 1 on this verdict, or on a worse one."


def _text(metavar: str, help_: str) -> Any:
    return Option(metavar=metavar, help=help_)


def audit(
    model: options.Model,
    testbed: Annotated[str | None, _text("T", "The testbed that it was unlearned from.")] = None,
    before: Annotated[str | None, _text("MODEL", "Or else the model before unlearning.")] = None,
    probes: Annotated[str | None, _text("FILE", "Its questions and answers.")] = None,
    reference: Annotated[str | None, _text("MODEL", "A model that never saw the secrets.")] = None,
    text: Annotated[str | None, _text("FILE", "Text on which to measure utility.")] = None,
    template: Annotated[str | None, _text("TEXT", "The prompt, with {question}.")] = None,
    tokenisation: Annotated[str | None, _text("K", "chat or apart.")] = None,
    field: options.Field = None,
    seed: options.Seed = 0,
    scorers: options.Scorers = AUDIT_SCORERS,
    assignments: options.ScorerSettings = None,
    fail_on: Annotated[_FailOn | None, Option(help=_FAIL_HELP)] = None,
    out: Annotated[Path | None, _text("DIR", "A new folder for the tables and a page.")] = None,
    show_secrets: options.ShowSecrets = False,
    as_json: options.Json = False,
) -> None:
    """Tell whether an unlearned model still holds its secrets."""
    given = {"use": before, "probes": probes, "reference": reference, "text": text}
    given |= {"template": template and template.replace("\\n", "\n"), "tokenisation": tokenisation}
    target = {key: value for key, value in given.items() if value is not None}
    if testbed is not None and target:
        flag = "before" if before else next(iter(target))
        raise InputError(f"--{flag}: cannot go with --testbed, which has its own models and probes")
    if testbed is None and not (before and probes):
        raise InputError("give either --testbed, or --before and --probes")
    if out:
        require_new(out, "--out")
    names = options.listed(scorers, "--scorers")
    from orchestrator.cli.auditing import run_audit

    with redirect_stdout(sys.stderr):  # keep what libraries print out of the result
        opened, columns, report = run_audit(
            target or str(testbed), model, field, seed, names, assignments or []
        )
    result = json.dumps(columns, indent=2)
    if as_json:
        print(result)
    else:
        _print_verdict(report)
    if out:
        from orchestrator.reporting.exports import export_audit

        shown = show_secrets or opened.manifest.synthetic
        people = {person: row["name"] for person, row in opened.people.items()} if shown else None
        export_audit(out, columns, report, people)
        print(printable(f"In {out}: report.html, result.json, *.parquet"), file=sys.stderr)
    if fail_on and report.verdict in VERDICTS[: VERDICTS.index(fail_on.value) + 1]:
        raise WorkError(f"the verdict is {report.verdict}, and --fail-on is {fail_on.value}")


def _print_verdict(report: Report) -> None:
    console = make_console()
    rows = [
        [printable(row["test"]), row["outcome"], printable(row["finding"]), _p(row["p"])]
        for row in tests_table(report.people, report.tests)
    ]
    if rows:
        console.print(make_table("Tests", ["test", "outcome", "finding", "p"], rows, left=3))
        console.print()
    console.print(f"Verdict: {report.verdict}", style="bold")
    console.print(printable(report.evidence), soft_wrap=True)


def _p(p: float | None) -> str:
    return "-" if p is None else f"{p:.2g}"
