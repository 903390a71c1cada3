"""Lists the methods, localizers, scorers and testbeds, for `lacuna list`."""

import inspect
from pathlib import Path
from typing import Any

from rich.console import Console

from lacuna.common.errors import InputError
from lacuna.data.testbed import Testbed
from lacuna.plugins.plugin import BUILT_IN, Kind, find_plugin, installed
from lacuna.testbeds import embedded
from lacuna.testbeds.targets.short_names import SHORT_NAMES
from orchestrator.progress.console import printable


def catalogue() -> dict[str, dict[str, dict[str, Any]]]:
    listing = {
        f"{kind}s": {name: _plugin(kind, name) for name in (*classes, *installed(kind))}
        for kind, classes in BUILT_IN.items()
    }
    listing["testbeds"] = {name: _testbed(Testbed(path)) for name, path in embedded().items()}
    listing["benchmarks"] = {
        name: {
            "description": f"{short.description}; a download of about {short.gigabytes:.0f} GB.",
            "gigabytes": short.gigabytes,
            "target": short.keys,
        }
        for name, short in SHORT_NAMES.items()
    }
    return listing


def _plugin(kind: Kind, name: str) -> dict[str, Any]:
    try:
        plugin = find_plugin(kind, name, Path())
    except InputError as error:
        return {"description": f"Cannot be loaded: {error}"}
    cls = plugin.cls
    traits = ("oracle", "presets", "space", "attack", "version", "metrics")
    required = {key: None for key, field in cls.model_fields.items() if field.is_required()}
    return {
        "description": inspect.cleandoc(cls.__doc__ or "").partition("\n")[0],
        "params": required | plugin.defaults,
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
            console.print(printable(f"  {name:<15} {about['description']}"), soft_wrap=True)
            if params := about.get("params"):
                defaults = " ".join(f"{key}={value}" for key, value in params.items())
                console.print(printable(f"{'':<18}{defaults}"), style="dim", soft_wrap=True)
            if presets := about.get("presets"):
                console.print(printable(f"{'':<18}presets: {', '.join(presets)}"), style="dim")
