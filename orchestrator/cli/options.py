"""Flags that several commands take."""

from typing import Annotated

from typer import Option

from lacuna.common.errors import InputError

DEFAULT_SCORERS = "recall,utility,precision,relearn"

Testbed = Annotated[
    str, Option(metavar="T", help="An embedded testbed's name, a folder, or a target's file.")
]
Field = Annotated[
    str | None, Option(metavar="F", help="The fact to forget. [default: email, or the only one]")
]
Seed = Annotated[
    int, Option(metavar="N", min=0, max=2**32 - 1, help="Decides the batches and the samples.")
]
Scorers = Annotated[str, Option(metavar="A,B", help="What to measure.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]


def listed(text: str, flag: str) -> list[str]:
    if not (names := [name.strip() for name in text.split(",") if name.strip()]):
        raise InputError(f"{flag}: must not be empty")
    return names
