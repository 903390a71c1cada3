"""Keeps a user's own `methods.py` or `scorers.py` from shadowing our packages."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lacuna.common.errors import InputError

PACKAGES = ("lacuna", "methods", "orchestrator", "scorers", "testbeds")
_OUR_ROOT = Path(__file__).resolve().parent.parent


@contextmanager
def without_user_folders() -> Iterator[None]:
    """Take the working directory and the running script's folder off the import path."""
    for name in ("methods", "scorers", "testbeds"):
        file = getattr(sys.modules.get(name), "__file__", None)
        if file and _OUR_ROOT / name not in Path(file).resolve().parents:
            raise InputError(
                f"{file}: is imported as {name!r}, which is also a package of Lacuna Sweep; "
                "rename it, or name it in the sweep file by its path without importing it"
            )
    theirs = {Path.cwd().resolve(), Path(sys.argv[0]).resolve().parent} - {_OUR_ROOT}
    before = list(sys.path)
    sys.path[:] = [entry for entry in before if Path(entry).resolve() not in theirs]
    try:
        yield
    finally:
        sys.path[:] = before + [entry for entry in sys.path if entry not in before]
