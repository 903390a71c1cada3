"""Sends the package's log to a file in the run folder, or with `--verbose` to the terminal."""

import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from orchestrator.progress.console import printable

_PACKAGES = ("lacuna", "orchestrator")


class _Handler(logging.Handler):
    """Escapes control characters. It drops a line on a full disk, which the run reports itself."""

    def __init__(self, file: Path | None) -> None:
        super().__init__()
        self._file = file
        self.setFormatter(logging.Formatter("%(asctime)s %(name)s: %(message)s"))

    def emit(self, record: logging.LogRecord) -> None:
        line = printable(self.format(record).rstrip())
        if not self._file:
            return print(line, file=sys.stderr)
        with suppress(OSError), self._file.open("a", encoding="utf-8", errors="replace") as stream:
            print(line, file=stream)


@contextmanager
def log_to(file: Path | None) -> Iterator[None]:
    """Log to `file`, or else to standard error, until the block ends."""
    with ExitStack() as undo:
        for logger in map(logging.getLogger, _PACKAGES):
            logger.addHandler(handler := _Handler(file))
            undo.callback(logger.removeHandler, handler)
            undo.callback(logger.setLevel, logger.level)
            undo.callback(setattr, logger, "propagate", logger.propagate)
            logger.setLevel(logging.INFO)
            logger.propagate = False  # other libraries give the root logger a handler
        yield
