"""Every name that users' code, files and scripts may rely on, one to a line."""

import dataclasses
import inspect
from typing import get_args

import typer
from pydantic import BaseModel

import lacuna
import orchestrator
from lacuna.methods import LOCALIZERS, METHODS
from lacuna.scorers import SCORERS
from lacuna.testbeds import embedded
from lacuna.testbeds.common.recipe import TestbedRecipe
from orchestrator.cli.commands import app
from orchestrator.config.sweep_file import SweepFile
from orchestrator.results.records import TrialInfo


def public_names():
    for package in (lacuna, orchestrator):
        for name in package.__all__:
            yield from python_names(f"{package.__name__}.{name}", getattr(package, name))
    yield from flags("lacuna", typer.main.get_command(app))
    yield from keys("sweep file:", SweepFile)
    yield from keys("recipe:", TestbedRecipe)
    for kind, classes in (("method", METHODS), ("localizer", LOCALIZERS), ("scorer", SCORERS)):
        for name, cls in classes.items():
            yield " ".join([kind, name])
            yield from keys(f"{kind} {name}:", cls)
            yield from (f"{kind} {name}: preset {each}" for each in getattr(cls, "presets", ()))
    columns = {*TrialInfo.model_fields, *(name for cls in SCORERS.values() for name in cls.metrics)}
    yield from (f"column {name}" for name in columns)
    yield from (f"testbed {name}" for name in embedded())


def python_names(name, value):
    yield name
    if inspect.isfunction(value):
        yield from (f"{name}({each})" for each in inspect.signature(value).parameters)
    elif inspect.isclass(value):
        fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
        members = {*dir(value), *getattr(value, "model_fields", ()), *(f.name for f in fields)}
        for member in members - {*dir(BaseModel), *dir(Exception)}:
            if not member.startswith("_"):
                yield from python_names(f"{name}.{member}", getattr(value, member, None))


def flags(name, command):
    yield name
    yield from (f"{name} {f}" for each in command.params for f in each.opts if f.startswith("-"))
    for own, inner in getattr(command, "commands", {}).items():
        yield from flags(f"{name} {own}", inner)


def keys(prefix, annotation):
    if inspect.isclass(annotation) and issubclass(annotation, BaseModel):
        for key, field in annotation.model_fields.items():
            yield f"{prefix} {key}"
            yield from keys(f"{prefix} {key}", field.annotation)
    for inner in get_args(annotation):
        yield from keys(prefix, inner)
