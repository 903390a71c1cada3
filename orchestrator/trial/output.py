"""Captures what a trial prints and logs."""

import io
import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO

from lacuna.common.errors import USER_MODULES
from orchestrator.progress.console import printable

Write = Callable[[str], None]


class _Lines(io.TextIOBase):
    """Passes each line, masked, to the stream that it stands in for and to the trial's log."""

    def __init__(self, stream: TextIO, log: Write, mask: Callable[[str], str]) -> None:
        self._stream, self._log, self._mask, self._rest = stream, log, mask, ""

    def write(self, text: str) -> int:
        *lines, self._rest = (self._rest + text).split("\n")
        if lines:
            # A progress bar draws its line again after each carriage return.
            latest = (line.rstrip("\r").rpartition("\r")[2].expandtabs() for line in lines)
            shown = printable("".join(f"{self._mask(line)}\n" for line in latest))
            self._stream.write(shown)
            self._log(shown)
        return len(text)

    def end_line(self) -> None:
        if self._rest:
            self.write("\n")

    def flush(self) -> None:
        self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def fileno(self) -> int:
        return self._stream.fileno()


def _is_wanted(record: logging.LogRecord) -> bool:
    """Keep all that a plugin logs, and a library's warnings."""
    plugins = (m for name, m in list(sys.modules.items()) if name.startswith(USER_MODULES))
    files = (getattr(module, "__file__", None) for module in plugins)
    return record.levelno >= logging.WARNING or record.pathname in files


@contextmanager
def captured(log: Write, mask: Callable[[str], str]) -> Iterator[None]:
    """Give `log` what Python prints, warns of and logs in the block."""
    out, err, root = _Lines(sys.stdout, log, mask), _Lines(sys.stderr, log, mask), logging.root
    handler = logging.StreamHandler(err)
    handler.setFormatter(logging.Formatter("%(levelname)s: %(message)s"))
    handler.addFilter(_is_wanted)
    with ExitStack() as undo, redirect_stdout(out), redirect_stderr(err):
        undo.callback(setattr, root, "handlers", root.handlers)
        undo.callback(root.setLevel, root.level)
        undo.callback(out.end_line)
        undo.callback(err.end_line)
        root.handlers = [handler]
        root.setLevel(logging.INFO)
        yield
