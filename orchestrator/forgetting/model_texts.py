"""Keeps the listed people out of the text files that go with a new model."""

import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from lacuna.common.errors import InputError
from lacuna.filtering.other_texts import DeletedPeople
from lacuna.modeling.side_files import is_needed, is_text


def files_to_leave_out(folder: Path, names: Iterable[str], people: DeletedPeople) -> list[str]:
    """Return those of a model's files that mention the people, and refuse one that it needs.

    A near miss counts only in a README, which may quote the data and costs little to lose.
    """
    found = [
        name
        for name in filter(is_text, names)
        if people.are_in(name, near=False)
        or people.are_in(_content(folder / name), near=name.startswith("README"))
    ]
    if needed := next(filter(is_needed, found), None):
        cause = "mentions a listed person, and the model needs it; take them out of that file"
        raise InputError(f"{needed}: {cause}")
    return found


def _content(file: Path) -> Any:
    """Read a file, but of JSON neither the numbers nor a tokenizer's pieces of words."""
    data = file.read_bytes()
    with suppress(ValueError):
        content = json.loads(data, parse_int=lambda _: None, parse_float=lambda _: None)
        if file.name == "tokenizer.json" and isinstance(content, dict):
            content.pop("model", None)
        return content
    return data.decode(json.detect_encoding(data), "replace")
