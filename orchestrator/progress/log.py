"""Sends the package's log to a file in the run folder, or with `--verbose` to the terminal."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from orchestrator.progress.console import printable

_PACKAGES = ("lacuna", "orchestrator")


class _Handler(logging.Handler):
    """Escapes control characters. It drops a line on a full disk, which the run reports itself."""

    def __init__(self, file: Path | None, stored: Callable[[str], str]) -> None:
        super().__init__()
        self._file, self._stored = file, stored
        self.setFormatter(logging.Formatter("%(asctime)s %(name)s: %(message)s"))

    def emit(self, record: logging.LogRecord) -> None:
        line = printable(self.format(record).rstrip())
        if not self._file:
            return print(line, file=sys.stderr)
        with suppress(OSError), self._file.open("a", encoding="utf-8", errors="replace") as stream:
            print(self._stored(line), file=stream)


@contextmanager
def log_to(file: Path | None, stored: Callable[[str], str] = str) -> Iterator[None]:
    """Log to standard error until the block ends, or to `file`, with each line `stored`."""
    with ExitStack() as undo:
        for logger in map(logging.getLogger, _PACKAGES):
            logger.addHandler(handler := _Handler(file, stored))
            undo.callback(logger.removeHandler, handler)
            undo.callback(logger.setLevel, logger.level)
            undo.callback(setattr, logger, "propagate", logger.propagate)
            logger.setLevel(logging.INFO)
            logger.propagate = False  # other libraries give the root logger a handler
        yield
