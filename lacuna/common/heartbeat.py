"""A counter that rises while this process makes progress, so that a hang can be detected."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

_POLL_S = 1.0
_beats = 0


def beat(*_: Any) -> None:
    """Record progress. It ignores its arguments, so that it can serve as a hook."""
    global _beats
    _beats += 1


def beats() -> int:
    return _beats


@contextmanager
def locked(file: Path) -> Iterator[None]:
    """Hold a file lock. A process that waits for it has a heartbeat as long as the holder has one.

    Beating for the whole wait would hide a hung holder, which may be a rank of the same trial.
    """
    lock, pulse = FileLock(file), file.with_name(f"{file.name}.pulse")
    seen = None
    while not lock.is_locked:
        with suppress(Timeout):
            lock.acquire(timeout=_POLL_S)
        with suppress(OSError):
            if seen != (seen := pulse.stat().st_mtime_ns):
                beat()
    done = threading.Event()
    thread = threading.Thread(target=_touch_on_progress, args=(pulse, done), daemon=True)
    try:
        thread.start()
        yield
    finally:
        done.set()
        thread.join()
        lock.release()


def _touch_on_progress(pulse: Path, done: threading.Event) -> None:
    shown = _beats
    with suppress(OSError):
        while not done.wait(_POLL_S):
            if shown != (shown := _beats):
                pulse.touch(0o600)
        pulse.unlink(missing_ok=True)
