"""The `lacuna` command. Each command imports what it needs, so that `--help` is quick."""

import gc
import io
import json
import sys
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from lacuna.common.errors import InputError, WorkError
from orchestrator.cli import options
from orchestrator.cli.audit_command import audit, score
from orchestrator.cli.clean_command import clean
from orchestrator.cli.export_command import export
from orchestrator.cli.filter_command import filter_corpus
from orchestrator.cli.forget_command import forget
from orchestrator.cli.precision_command import precision
from orchestrator.cli.report_commands import compare, report
from orchestrator.cli.sweep_commands import cancel, demo, drain, status, sweep
from orchestrator.cli.testbed_commands import testbed_app
from orchestrator.interrupts import signals_as_interrupts
from orchestrator.progress.console import make_console, printable

app = typer.Typer(
    cls=options.SharedFlags,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(testbed_app, name="testbed")

_SET_HELP = "A parameter of the method, or localizer.KEY, or SCORER.KEY."


@app.callback()
def _lacuna(verbose: options.Verbose = False) -> None:
    """Learn whether an unlearning method erases a secret or only hides it."""


app.command()(demo)
app.command()(sweep)


@app.command()
def run(
    testbed: options.Testbed,
    method: Annotated[str, Option(metavar="M", help="A method's name, or FILE.py:CLASS.")],
    out: Annotated[str, Option(metavar="DIR", help="The run folder.")],
    localizer: Annotated[str | None, Option(metavar="L", help="Confines the method.")] = None,
    assignments: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help=_SET_HELP)
    ] = None,
    field: options.Field = None,
    seed: options.Seed = 0,
    requests: Annotated[
        int, Option(metavar="N", help="Unlearn the forget set in N parts, one after another.")
    ] = 1,
    stop_after: Annotated[
        int | None, Option(metavar="STEP", help="End with the model that the trial has then.")
    ] = None,
    ranks: options.Ranks = 1,
    zero: options.Zero = 0,
    micro_batch: Annotated[
        int | None, Option(metavar="N", help="The most rows in one forward pass of one rank.")
    ] = None,
    scorers: options.Scorers = options.DEFAULT_SCORERS,
    dtype: Annotated[
        str | None, Option(metavar="D", help="Rounds the weights. [default: the testbed's]")
    ] = None,
    save: Annotated[bool, Option("--save", help="Write the model to DIR/weights.")] = False,
    show_secrets: options.ShowSecrets = False,
) -> None:
    """Run one trial, without Ray."""
    from orchestrator.cli.run_flags import plan_run

    others: dict[str, Any] = {"field": field, "seeds": [seed], "dtype": dtype}
    others |= {"stop_after": stop_after} if stop_after is not None else {}
    others |= {"scorers": options.listed(scorers, "--scorers"), "requests": requests}
    others |= {"keep_weights": "all" if save else "none", "show_secrets": show_secrets}
    use = {"use": testbed, "ranks": ranks, "zero": zero, "micro_batch": micro_batch}
    plan = plan_run(use, method, localizer, assignments or [], others)
    from orchestrator.running import run_plan

    status = run_plan(plan, out)["status"].iloc[0]
    if status != "done":
        raise WorkError(f"the trial {status}; its log in {out}/trials has the traceback")


app.command()(audit)
app.command("filter")(filter_corpus)
app.command()(forget)
app.command()(score)
app.command()(precision)
app.command()(status)
app.command()(cancel)
app.command()(drain)
app.command()(report)
app.command()(compare)
app.command()(export)
app.command()(clean)


@app.command()
def doctor(
    address: options.Address = None,
    storage: Annotated[
        list[str] | None, Option(metavar="DIR", help="A folder or s3://... to be shared.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Check this machine, or every node of a cluster."""
    from orchestrator.cli.doctor import diagnose, print_diagnosis

    diagnosis = diagnose(address, storage or [])
    if as_json:
        print(json.dumps(diagnosis, indent=2))
    else:
        print_diagnosis(diagnosis)
    if not diagnosis["ok"]:
        raise WorkError(diagnosis["problems"][0])


@app.command("list")
def list_(as_json: options.Json = False) -> None:
    """List the methods, localizers, scorers and testbeds, with their defaults."""
    from orchestrator.cli.catalogue import catalogue, print_catalogue

    if as_json:
        print(json.dumps(catalogue(), indent=2))
    else:
        print_catalogue(make_console())


@app.command()
def schema(
    kind: Annotated[Literal["sweep", "recipe"], Argument(help="The kind of file.")] = "sweep",
) -> None:
    """Print the JSON Schema of sweep files or recipes, for an editor."""
    from orchestrator.config.schema import recipe_schema, sweep_schema

    print(json.dumps(sweep_schema() if kind == "sweep" else recipe_schema(), indent=2))


def main() -> None:
    """Exit with 0 on success, 2 on bad input and 1 when work failed."""
    gc.set_threshold(100_000)  # by default, the collector takes a fifth of the time of the imports
    if isinstance(sys.stdout, io.TextIOWrapper):  # an accent must not crash an ASCII locale
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        for word in sys.argv[1:]:
            if any("\ud800" <= char <= "\udfff" for char in word):
                raise InputError(f"{word}: this argument is not UTF-8 text")
        with signals_as_interrupts():
            app()
    except (InputError, WorkError, OSError) as error:
        print(printable(f"error: {error}"), file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except ModuleNotFoundError as error:
        if not error.name or "." in error.name:  # the package is there, and lacks a module
            raise
        sys.exit(f"error: this command needs the package {error.name}, which is not installed")
