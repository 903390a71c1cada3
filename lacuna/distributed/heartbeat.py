"""A count that rises while this process makes progress, so that a hang can be told from work."""

from typing import Any

_beats = 0


def beat(*_: Any) -> None:
    """Also serves as a module's forward hook."""
    global _beats
    _beats += 1


def beats() -> int:
    return _beats
