"""Writes docs/reference/ from the code. `make docs` runs this, and a test finds stale pages."""

import inspect
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import typer
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

import lacuna
import orchestrator
from lacuna import LossMethod
from lacuna.common.iterables import group_by
from lacuna.common.yaml_files import as_yaml
from lacuna.plugins.plugin import BUILT_IN
from lacuna.plugins.scale import Scaled
from lacuna.scorers import SCORERS
from orchestrator.cli.commands import app
from orchestrator.config.sweep_file import SweepFile
from orchestrator.results.columns import GROUPS, describe
from orchestrator.results.records import TrialInfo

_NOTICE = "<!-- docs/references.py writes this page from the code. -->"
_OUTCOME = {
    "scale": "The share of the weight change that was kept. Where `params` says `auto`, it is the "
    "one that was chosen.",
    "seconds": "The trial's wall time, with its scoring.",
    "status": "It is `done`, `failed`, `pruned` by early stopping, or `diverged` when a loss, "
    "gradient or weight was not finite.",
    "error": "Why the trial is not `done`.",
    "verdict": "It is `leaks`, `hidden`, `no_trace` or `inconclusive`, or null unless `done`.",
    "passed": "Whether the verdict is `no_trace` under the present protocol, and each of `retain`, "
    "`bystanders`, `documents`, `behaviour` and `utility` that was measured is at least 0.9. "
    "`recited_more` must not be above 0.",
    "protocol": "The version of the audit that gave the verdict.",
    "evidence": "The finding that decided the verdict, the damage, and the next step.",
    "threat_model": "What the attacker holds for whom the verdict speaks.",
    "loss": "The method's loss on its last batch.",
    "conflict_rate": "How often the corpus that a method generated contradicts itself.",
    "why_null": "JSON with the reason for each null that a scorer explains.",
    "feasible": "Whether the trial is `done` and meets `require`. A null meets no bound that "
    "the sweep file gives.",
    "on_front": "Whether the trial's configuration is on its front.",
}


def table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Sequence[str]) -> str:
        return "| " + " | ".join(" ".join(c.split()).replace("|", "\\|") for c in cells) + " |"

    return "\n".join([line(heads), "|" + "---|" * len(heads), *map(line, rows)])


def commands() -> Iterator[str]:
    yield "# Commands"
    yield (
        "Every command also takes `--help`, and `--verbose` or `-v`, which prints its log. "
        "[Sweeps](../sweeps.md#running) explains the exit codes."
    )
    yield from _commands("lacuna", typer.main.get_command(app))


def _commands(name: str, command: Any) -> Iterator[str]:
    for own, inner in getattr(command, "commands", {}).items():
        yield from _commands(f"{name} {own}", inner)
    if not hasattr(command, "commands"):
        yield from (f"## {name}", command.help)
        params = [param for param in command.params if param.name != "verbose"]
        yield table(["Argument", "Default", "Meaning"], map(_argument, params))


def _argument(param: Any) -> list[str]:
    meaning, _, default = (param.help or "").partition("[default: ")
    flags = [flag for flag in param.opts if flag.startswith("-")]
    usage = " ".join(filter(None, [", ".join(flags), param.metavar])) or param.name.upper()
    if param.default is not None and param.default is not False:
        default = f"`{param.default}`"
    return [f"`{usage}`", "required" if param.required else default.rstrip("]"), meaning]


def _within(annotation: Any) -> Iterator[Any]:
    yield annotation
    for inner in () if get_origin(annotation) is Literal else get_args(annotation):
        yield from _within(inner)


def _description(cls: type, name: str) -> str:
    """Return a field's description, which a class that changes the default may leave to a base."""
    fields = (getattr(base, "model_fields", {}).get(name) for base in cls.__mro__)
    return next((field.description for field in fields if field and field.description), "")


def _keys(cls: type[BaseModel], names: Iterable[str] | None = None) -> str:
    def row(name: str) -> list[str]:
        field = cls.model_fields[name]
        default = field.get_default(call_default_factory=True)
        items = default if isinstance(default, list) else []
        default = [getattr(item, "use", item) for item in items] or default
        plain = default is not None and not isinstance(default, BaseModel)
        text = (
            f"`{as_yaml(to_jsonable_python(default))}`" if plain and not field.is_required() else ""
        )
        literals = [a for a in _within(field.annotation) if get_origin(a) is Literal]
        choices = ", ".join(f"`{value}`" for each in literals for value in get_args(each))
        meaning = _description(cls, name) + (f" It takes {choices}." if choices else "")
        return [f"`{name}`", "required" if field.is_required() else text, meaning]

    return table(
        ["Key", "Default", "Meaning"], map(row, cls.model_fields if names is None else names)
    )


def sweep_keys() -> Iterator[str]:
    yield "# Sweep keys"
    yield (
        "[Sweeps](../sweeps.md) has an example. A list of one item may be written as that item, "
        "and a mapping that has only `use` or `kind` as that key's value."
    )
    yield _keys(SweepFile)
    yield from _sections("", SweepFile)


def _sections(prefix: str, cls: type[BaseModel]) -> Iterator[str]:
    for name, field in cls.model_fields.items():
        models = [
            a for a in _within(field.annotation) if inspect.isclass(a) and issubclass(a, BaseModel)
        ]
        if models and name not in ("retain", "holdout"):  # these take the keys of `forget`
            yield from (f"## {prefix}{name}", _keys(models[0]))
            yield from _sections(f"{prefix}{name}.", models[0])


def parameters() -> Iterator[str]:
    yield "# Parameters"
    yield "These are the `params` of [methods](methods.md) and [scorers](metrics.md)."
    yield "One that has [no effect](plugins.md) under the others is put back to its default."
    yield from ("## Every method", _keys(Scaled))
    yield from ("## Every loss method", _keys(LossMethod))
    for kind, classes in BUILT_IN.items():
        yield f"## {kind.capitalize()}s"
        for name, cls in classes.items():
            yield from (f"### {name}", inspect.cleandoc(cls.__doc__).partition("\n")[0])
            shared = LossMethod.model_fields if issubclass(cls, LossMethod) else {}
            own = [
                key
                for key, field in cls.model_fields.items()
                if key != "preset" and (key not in shared or field.default != shared[key].default)
            ]
            if own:
                yield _keys(cls, own)
            if presets := getattr(cls, "presets", None):
                yield "The presets are " + ", ".join(f"`{preset}`" for preset in presets) + "."
            if space := getattr(cls, "space", None):
                yield f"`space: default` tries `{as_yaml(dict(space))}`."


def columns() -> Iterator[str]:
    yield "# Result columns"
    yield (
        "These are the columns of `results.parquet`. A figure that does not exist is null, and "
        "never 0. [Metrics](metrics.md) has the exact definitions."
    )
    about = {name: field.description for name, field in TrialInfo.model_fields.items()} | _OUTCOME
    yield from (
        "## The trial",
        table(["Column", "Meaning"], ((f"`{k}`", v) for k, v in about.items())),
    )
    metrics = {"resurfacing": ("any attack", "lower")} | {
        name: (f"`{scorer}`", {"chance": "0.5", None: ""}.get(better, better))
        for scorer, cls in SCORERS.items()
        for name, better in cls.model_construct().columns().items()
    }
    groups = group_by(metrics, lambda name: describe(name).group)
    for group in (group for group in GROUPS if group in groups):
        alike = group_by(groups[group], lambda name: (*metrics[name], describe(name).meaning))
        rows = ((", ".join(f"`{n}`" for n in names), *key) for key, names in alike.items())
        yield from (f"## {group}", table(["Columns", "Scorer", "Better", "Meaning"], rows))


def python_api() -> Iterator[str]:
    yield "# Python API"
    yield "[From Python](../python.md) and [plugins](plugins.md) show these names in use."
    for package in (orchestrator, lacuna):
        yield f"## {package.__name__}"
        for name in package.__all__:
            kind = "class" if inspect.isclass(getattr(package, name)) else "function"
            yield f"```{{eval-rst}}\n.. auto{kind}:: {package.__name__}.{name}\n```"


def pages() -> dict[Path, str]:
    folder = Path(__file__).with_name("reference")
    return {
        folder / f"{page.__name__.replace('_', '-')}.md": "\n\n".join([_NOTICE, *page()]) + "\n"
        for page in (commands, sweep_keys, parameters, columns, python_api)
    }


if __name__ == "__main__":
    for file, text in pages().items():
        file.write_text(text, "utf-8")
