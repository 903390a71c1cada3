"""Captures what a trial prints and logs."""

import logging
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO

from lacuna.common.errors import USER_MODULES
from orchestrator.progress.console import printable

Write = Callable[[str], None]
Mask = Callable[[str], str]


class _Tee:
    """Stands in for a stream, and gives each line to the trial's log too."""

    def __init__(self, stream: TextIO, log: Write, mask: Mask | None) -> None:
        self._stream, self._log, self._mask, self._rest = stream, log, mask, ""

    def write(self, text: str) -> int:
        if not self._mask:  # a debugger's prompt must not wait for the end of its line
            self._stream.write(text)
        *lines, self._rest = (self._rest + text).split("\n")
        if lines:
            # A progress bar draws its line again after each carriage return.
            latest = (line.rstrip("\r").rpartition("\r")[2].expandtabs() for line in lines)
            shown = printable("".join(f"{line}\n" for line in map(self._mask or str, latest)))
            self._log(shown)
            if self._mask:
                self._stream.write(shown)
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def detach_log(self) -> None:
        """End the log. A library that was imported during the trial may still hold this stream."""
        if self._rest:
            self.write("\n")
        self._log = lambda _text: None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def _is_wanted(record: logging.LogRecord) -> bool:
    """Keep all that a plugin logs, and a library's warnings."""
    plugins = (m for name, m in list(sys.modules.items()) if name.startswith(USER_MODULES))
    files = (getattr(module, "__file__", None) for module in plugins)
    return record.levelno >= logging.WARNING or record.pathname in files


@contextmanager
def captured(log: Write, mask: Mask | None) -> Iterator[None]:
    """Give `log` what Python prints, warns of and logs in the block."""
    out, err, root = _Tee(sys.stdout, log, mask), _Tee(sys.stderr, log, mask), logging.root
    handler = logging.StreamHandler(err)
    handler.setFormatter(logging.Formatter("%(levelname)s: %(message)s"))
    handler.addFilter(_is_wanted)
    with ExitStack() as undo, redirect_stdout(out), redirect_stderr(err):
        undo.callback(setattr, root, "handlers", root.handlers)
        undo.callback(root.setLevel, root.level)
        undo.callback(out.detach_log)
        undo.callback(err.detach_log)
        root.handlers = [handler]
        root.setLevel(logging.INFO)
        yield
