"""A counter that rises while this process makes progress, so that a hang can be detected."""

from typing import Any

_beats = 0


def beat(*_: Any) -> None:
    """Record progress. It ignores its arguments, so that it can serve as a hook."""
    global _beats
    _beats += 1


def beats() -> int:
    return _beats
