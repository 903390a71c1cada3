"""Identifies the code of a method or localizer, for trial ids.

A user's class is identified by the text of its file. A built-in class is identified by its
`version`, so that rewording or moving it keeps stored trials valid.

Release 0.1.0 hashed the text of the built-in classes' files too. To keep its ids, version 1 of a
class stands for that text, which `released_sources.json.xz` holds. That file must never change.
"""

import inspect
import json
import lzma
import sys
from functools import cache
from pathlib import Path
from typing import Any

from lacuna.api.method import Localizer, Method
from lacuna.common.files import hash_json

_PACKAGES = ("lacuna",)


@cache
def code_hash(cls: type) -> str:
    """Hash a method or localizer together with the methods and localizers that it derives from."""
    return hash_json([_code(base) for base in cls.__mro__ if issubclass(base, Method | Localizer)])


def is_released(cls: type) -> bool:
    """Return whether a class is built in, and it and its bases are all at version 1."""
    bases = [base for base in cls.__mro__ if issubclass(base, Method | Localizer)]
    built_in = all(base.__module__.partition(".")[0] in _PACKAGES for base in bases)
    return built_in and all(vars(base).get("version", 1) == 1 for base in bases)


def _code(cls: type) -> str:
    module = sys.modules[cls.__module__]
    if cls.__module__.partition(".")[0] not in _PACKAGES:
        return vars(module).get("__lacuna_source__") or inspect.getsource(module)
    released, version = _released(), vars(cls).get("version", 1)
    if version == 1 and cls.__name__ in released["modules"]:
        return released["texts"][released["modules"][cls.__name__]]
    return f"{cls.__name__} {version}"


@cache
def _released() -> dict[str, Any]:
    file = Path(__file__).with_name("released_sources.json.xz")
    return json.loads(lzma.decompress(file.read_bytes()))
