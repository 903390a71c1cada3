"""The `lacuna testbed` commands."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from rich.progress import Progress, TaskID, TextColumn
from typer import Argument, Option

from lacuna.common.errors import WorkError, about
from orchestrator.cli import options
from orchestrator.progress.console import make_console, print_note, printable

if TYPE_CHECKING:
    from lacuna.testbeds.building.stages import BuildProgress

testbed_app = typer.Typer(help="Build, import and verify testbeds.", no_args_is_help=True)

_PLAIN_LINES = 20
_MOST_SILENT_STEPS = 100
_Out = Annotated[Path, Option(metavar="DIR", help="A new folder for the testbed.")]


@testbed_app.command()
def build(
    recipe: Annotated[str, Argument(metavar="RECIPE", help="A file, or a shipped recipe's name.")],
    out: _Out,
    ranks: Annotated[
        int | None, Option(metavar="N", min=1, help="Processes, each with a core or a GPU.")
    ] = None,
    zero: Annotated[int | None, Option(metavar="S", min=0, max=3, help="ZeRO stage.")] = None,
) -> None:
    """Train people's facts into known weights of a model. The same command again resumes."""
    from lacuna.common.parallel import ParallelConfig
    from lacuna.testbeds import find_recipe
    from lacuna.testbeds.common.recipe import read_recipe
    from lacuna.testbeds.common.recipe_limits import check_shape

    source = find_recipe(recipe)
    settings = read_recipe(source)
    flags = {k: v for k, v in {"ranks": ranks, "zero": zero}.items() if v is not None}
    given = " ".join(f"--{flag} {value}" for flag, value in flags.items())
    layout = ParallelConfig.parse(dict(settings.layout) | flags, f"{source} with {given}", "layout")
    settings = settings.model_copy(update={"layout": layout})
    with about(source):
        check_shape(settings)

    from lacuna.distributed.launch import check_ranks
    from lacuna.distributed.ranks import setup_process
    from lacuna.testbeds.building.build import build as build_testbed

    check_ranks(layout.ranks, "--ranks" if ranks else f"{source}: layout.ranks")
    setup_process()
    with _build_progress() as show:
        manifest = build_testbed(settings, source, out, show).manifest
    recall = ", ".join(f"{split} {rate:.3f}" for split, rate in manifest.recall.items())
    print(printable(f"Built {out}: {manifest.n_params:,} weights. Recall: {recall}"))


@contextmanager
def _build_progress() -> Iterator[Callable[["BuildProgress | str"], None]]:
    """Yield the function that a build calls after each step, and with its notes."""
    console = make_console()
    columns = (*Progress.get_default_columns(), TextColumn("loss {task.fields[loss]:.4f}"))
    bars = Progress(*columns, console=console, disable=not console.is_terminal)
    tasks: dict[str, TaskID] = {}

    def show(update: "BuildProgress | str") -> None:
        if isinstance(update, str):
            console.print(printable(f"note: {update}"), soft_wrap=True)
            return
        stage, step, steps, loss = update.stage, update.step, update.steps, update.loss
        if stage not in tasks:
            tasks[stage] = bars.add_task(stage, total=steps, completed=step, loss=loss)
        bars.update(tasks[stage], completed=step, loss=loss)
        every = max(1, min(_MOST_SILENT_STEPS, steps // _PLAIN_LINES))
        if bars.disable and (step == steps or step % every == 0):
            console.print(f"{stage}: step {step}/{steps}, loss {loss:.4f}")

    with bars:
        yield show


@testbed_app.command("import")
def import_(
    source: Annotated[
        str, Argument(metavar="SOURCE", help="olmo2-1b, olmo3-7b, or a size's folder of LACUNA.")
    ],
    out: _Out,
    pre: Annotated[
        str | None, Option(metavar="hub|DIR", help="Add the pre-injection weights, from there.")
    ] = None,
    text: Annotated[
        str | None, Option(metavar="FILE|ID", help="Text on which utility is the perplexity.")
    ] = None,
    probes: Annotated[
        int, Option(metavar="N", min=0, help="Further probes to make for each fact.")
    ] = 8,
    tokenisation: Annotated[
        Literal["apart", "upstream"], Option(help="upstream reproduces the paper's.")
    ] = "apart",
    synthetic: Annotated[
        bool, Option("--synthetic", help="A folder's people are invented, and need no masking.")
    ] = False,
) -> None:
    """Make a testbed of one that LACUNA published. Weights are hard-linked, or else copied."""
    from lacuna.testbeds.published.importing import import_release

    testbed = import_release(source, out, pre, tokenisation, probes, text, synthetic)
    manifest = testbed.manifest
    parts = dict.fromkeys(name.partition("/")[0] for name in manifest.files)
    print(printable(f"Imported {out}: {manifest.n_params:,} weights."))
    print(f"Fields: {', '.join(manifest.fields)}. Parts: {', '.join(parts)}.")
    if not manifest.synthetic:
        print_note(f"{out} may hold real people's data, so only you can read it")
    if not text:
        print("note: without --text, utility is measured on a small built-in text")


@testbed_app.command()
def verify(
    testbed: Annotated[str, Argument(metavar="T", help="An embedded testbed's name, or a folder.")],
    as_json: options.Json = False,
) -> None:
    """Check a testbed's files and masks, and measure what it recalls and what each mask holds."""
    from lacuna.common.cache import temporary_cache
    from lacuna.distributed.ranks import setup_process
    from lacuna.testbeds import open_testbed
    from lacuna.testbeds.verify import verify as verify_testbed
    from orchestrator.cli.verification import print_verification

    setup_process()
    with temporary_cache():
        verification = verify_testbed(open_testbed(testbed, Path(), print_note))
    if as_json:
        print(json.dumps(vars(verification), indent=2))
    else:
        print_verification(make_console(), verification)
    if verification.problems:
        raise WorkError("\n".join(verification.problems))
