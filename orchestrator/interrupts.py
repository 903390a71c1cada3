"""Makes the signals of schedulers and closed terminals end a command as Ctrl-C does."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_SIGNALS = (signal.SIGTERM, signal.SIGHUP)


@contextmanager
def signals_as_interrupts() -> Iterator[None]:
    """Raise `KeyboardInterrupt` at the first SIGTERM or SIGHUP, and ignore later ones.

    A signal that the program already handles or ignores, as `nohup` does, is left alone.
    """
    received: list[int] = []

    def interrupt(number: int, _frame: object) -> None:
        received.append(number)
        if len(received) == 1:  # a second one must not break off the clean-up
            raise KeyboardInterrupt

    with ExitStack() as undo:
        for number in _SIGNALS if threading.current_thread() is threading.main_thread() else ():
            if signal.getsignal(number) is signal.SIG_DFL:
                undo.callback(signal.signal, number, signal.signal(number, interrupt))
        yield
