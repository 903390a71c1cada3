"""The failures that the command line tells apart."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """A file, flag or value from the user is wrong. Commands exit with 2."""


class WorkError(RuntimeError):
    """The input was fine, but the work failed. Commands exit with 1."""


class Diverged(WorkError):
    """A loss, gradient or weight is no longer finite. Every rank raises this at the same step."""


class Pruned(WorkError):
    """A trial is not worth finishing. Every rank raises this at the same step."""


@contextmanager
def about(place: object) -> Iterator[None]:
    """Say which file or key an `InputError` is about."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def unknown(kind: str, name: object, valid: Iterable[str], *, listed: bool = True) -> str:
    """Say that `name` is not a known `kind`, and offer the nearest valid name."""
    names = sorted(valid)
    near = difflib.get_close_matches(str(name).lower(), names, n=1, cutoff=0.5)
    hints = [f"did you mean {each!r}?" for each in near]
    hints += [f"Valid: {', '.join(names) or 'none'}"] * listed
    return f"unknown {kind} {name!r}" + f"; {' '.join(hints)}" * bool(hints)


def describe(error: BaseException) -> str:
    """An exception as the one line that a results table holds."""
    if isinstance(error, InputError | WorkError):
        return str(error)
    return f"{type(error).__name__}: {error}"
