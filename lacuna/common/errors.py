"""The errors that the command line tells apart, and helpers for their messages."""

import difflib
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

USER_MODULES = "_lacuna_"
"""Starts the names of the modules in which a user's plugins and their helpers run."""

Cause = Literal["memory", "lost", "disk", "input"]
"""Why work failed through no fault of its own: no memory or disk, a lost process, or bad input."""
Note = Callable[[str], None]
"""Shows the user a remark that does not stop the work."""
KeyName = Callable[[str], str]
"""Returns what an error calls a key, such as the flag that stands for it."""


class InputError(ValueError):
    """A file, flag or value from the user is wrong. Commands exit with 2.

    Its one argument is the message, which names the file, the key and the cause.

    Example:
        >>> class NeedsRetainRows(lacuna.LossMethod):
        ...     def check(self, preview):
        ...         if not preview.retain:
        ...             raise lacuna.InputError("the testbed has no retain rows")
    """


class Damaged(InputError):
    """A file that Lacuna Sweep stored is truncated or changed."""


class NothingSeen(InputError):
    """The untouched model shows none of the secrets, so no model can be audited against it."""


class WorkError(RuntimeError):
    """The input was fine, but the work failed. Commands exit with 1."""

    def __init__(self, message: str, cause: Cause | None = None) -> None:
        super().__init__(message)
        self.cause = cause


class Diverged(WorkError):
    """A loss, gradient or weight is no longer finite. Every rank raises this at the same step."""


class Pruned(WorkError):
    """A trial is not worth finishing. Every rank raises this at the same step."""


class Source(str):
    """The name of the file that settings came from, for error messages."""

    def at(self, key: str) -> str:
        """Return the words that point the user to `key`."""
        return ": ".join(filter(None, [self, key]))


@contextmanager
def about(place: object) -> Iterator[None]:
    """Prefix the message of any `InputError` in the block with a file or a key."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def unknown(kind: str, name: object, valid: Iterable[str], *, listed: bool = True) -> str:
    """Return a message that `name` is not a known `kind`, with the nearest valid name."""
    names = sorted(valid)
    near = difflib.get_close_matches(str(name).lower(), names, n=1, cutoff=0.5)
    hints = [f"did you mean {match!r}?" for match in near]
    if listed:
        hints.append(f"Valid: {', '.join(names) or 'none'}")
    return f"unknown {kind} {name!r}" + (f"; {' '.join(hints)}" if hints else "")


def describe(error: BaseException) -> str:
    """Return an exception as the text of the results' `error` column."""
    if isinstance(error, InputError | WorkError):
        return str(error)
    return f"{type(error).__name__}: {error}"


def plugin_line(error: BaseException) -> str:
    """Return the file and line of a user's plugin that an error came from, to follow its text."""
    places = [
        f" ({Path(frame.f_code.co_filename).name}, line {line})"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").startswith(USER_MODULES)
    ]
    return places[-1] if places else ""
