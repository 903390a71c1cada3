"""What `lacuna list` shows."""

import inspect
from typing import Any

from rich.console import Console

from lacuna.testbed import Testbed
from orchestrator.plugins import BUILT_IN
from testbeds import embedded


def catalogue() -> dict[str, dict[str, dict[str, Any]]]:
    listing = {
        f"{kind}s": {name: _plugin(cls) for name, cls in classes.items()}
        for kind, classes in BUILT_IN.items()
    }
    return {**listing, "testbeds": {name: _testbed(Testbed(p)) for name, p in embedded().items()}}


def _plugin(cls: Any) -> dict[str, Any]:
    traits = ("oracle", "attack", "version", "metrics")
    return {
        "description": inspect.cleandoc(cls.__doc__).splitlines()[0],
        "params": cls().model_dump(mode="json"),
        **{trait: getattr(cls, trait) for trait in traits if hasattr(cls, trait)},
    }


def _testbed(testbed: Testbed) -> dict[str, Any]:
    manifest = testbed.manifest
    return {
        "description": f"{manifest.n_params / 1e6:.1f}M weights; synthetic people with "
        f"{', '.join(manifest.fields)}.",
        "path": str(testbed.path),
        **manifest.model_dump(include={"n_params", "dtype", "fields", "recall"}),
    }


def print_catalogue(console: Console) -> None:
    for kind, members in catalogue().items():
        console.print(kind, style="bold")
        for name, about in members.items():
            console.print(f"  {name:<14}{about['description']}", soft_wrap=True)
            if params := about.get("params"):
                defaults = " ".join(f"{key}={value}" for key, value in params.items())
                console.print(f"  {'':<14}{defaults}", style="dim", soft_wrap=True)
