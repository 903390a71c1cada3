"""The `lacuna testbed` commands."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from orchestrator.console import make_console, printable

testbed_app = typer.Typer(help="Build, import and verify testbeds.", no_args_is_help=True)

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
    from lacuna.launch import check_ranks
    from testbeds import find_recipe
    from testbeds.recipe import read_recipe

    source = find_recipe(recipe)
    settings = read_recipe(source)
    flags = {
        key: value for key, value in {"ranks": ranks, "zero": zero}.items() if value is not None
    }
    settings = settings.model_copy(update={"layout": settings.layout.model_copy(update=flags)})
    check_ranks(settings.layout.ranks, "--ranks" if ranks else f"{source}: layout.ranks")

    from lacuna.ranks import tune_process
    from orchestrator.build_progress import build_progress
    from testbeds.build import build as build_testbed

    tune_process()
    with build_progress(make_console()) as show:
        manifest = build_testbed(settings, source, out, show).manifest
    recall = ", ".join(f"{split} {rate:.3f}" for split, rate in manifest.recall.items())
    print(printable(f"Built {out}: {manifest.n_params:,} weights. Recall: {recall}"))
