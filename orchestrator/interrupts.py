"""Makes the signals of schedulers and closed terminals end a command as Ctrl-C does."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_SIGNALS = (signal.SIGTERM, signal.SIGHUP)
_AGAIN_SECONDS = 0.05


@contextmanager
def signals_as_interrupts() -> Iterator[None]:
    """Raise `KeyboardInterrupt` at the first SIGTERM or SIGHUP, and ignore later ones.

    A signal that the program already handles or ignores, as `nohup` does, is left alone.
    Python drops an interrupt that it raises within a `__del__` method, so that one is sent again.
    """
    received: list[int] = []
    is_main_thread = threading.current_thread() is threading.main_thread()

    def interrupt(number: int, _frame: object) -> None:
        received.append(number)
        if len(received) == 1:  # a second one must not break off the clean-up
            raise KeyboardInterrupt

    def send_again(dropped: "sys.UnraisableHookArgs") -> None:
        if dropped.exc_type is not KeyboardInterrupt:
            return usual_hook(dropped)
        number = received[0] if received else signal.SIGINT
        received.clear()
        threading.Timer(_AGAIN_SECONDS, os.kill, (os.getpid(), number)).start()

    with ExitStack() as undo:
        usual_hook, sys.unraisablehook = sys.unraisablehook, send_again
        undo.callback(setattr, sys, "unraisablehook", usual_hook)
        for number in _SIGNALS:
            if is_main_thread and signal.getsignal(number) is signal.SIG_DFL:
                undo.callback(signal.signal, number, signal.signal(number, interrupt))
        yield
