"""Runs one function on several local ranks, without Ray."""

import multiprocessing
import os
import signal
import tempfile
import threading
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

import torch

from lacuna.common.errors import Diverged, InputError, WorkError, describe, plugin_line
from lacuna.distributed import ranks
from lacuna.distributed.failures import failure_cause
from lacuna.distributed.gpus import refuse_unusable_gpu

Emit = Callable[[Any], None]
_START_METHOD = "spawn"  # CUDA does not survive a fork


def check_ranks(count: int, source: str) -> None:
    """Refuse more ranks than this machine has GPUs for, and GPUs that cannot be used."""
    refuse_unusable_gpu()
    if torch.cuda.is_available() and count > (gpus := torch.cuda.device_count()):
        raise InputError(f"{source}: {count} ranks need a GPU each, but there are {gpus}")


def launch(work: Callable[[Emit], None], count: int, receive: Emit) -> None:
    """Call `work(emit)` on `count` ranks, and pass what rank 0 emits to `receive`.

    The first error on any rank ends all of them, since the others would wait for it forever.
    """
    refuse_unusable_gpu()
    if count == 1:
        ranks.setup_process()
        work(receive)
        return
    context: Any = multiprocessing.get_context(_START_METHOD)
    processes = []
    running: dict[Any, int] = {}
    with tempfile.TemporaryDirectory(prefix="lacuna-") as folder:
        try:
            for rank in range(count):
                reader, writer = context.Pipe(duplex=False)
                arguments = (work, rank, count, Path(folder) / "rendezvous", writer)
                process = context.Process(target=_run_rank, args=arguments, daemon=True)
                process.start()
                processes.append(process)
                writer.close()
                running[reader] = rank
            _relay(running, receive)
        finally:
            for process in processes:
                process.kill()
                process.join()


def _relay(running: dict[Any, int], receive: Emit) -> None:
    while running:
        ready: list[Any] = wait(list(running))
        for reader in ready:
            try:
                kind, value = reader.recv()
            except EOFError:
                raise WorkError(f"rank {running[reader]} died", "lost") from None
            if kind == "message":
                receive(value)
            elif kind == "done":
                del running[reader]
            elif isinstance(value, Diverged) and running[reader] != 0:
                del running[reader]  # rank 0 raises it too, after its last message
            else:
                raise value


def _run_rank(
    work: Callable[[Emit], None], rank: int, count: int, rendezvous: Path, parent: Connection
) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends its ranks
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    try:
        ranks.setup_process()
        ranks.join(rank, count, rendezvous, local_rank=rank)
        work(lambda message: parent.send(("message", message)) if rank == 0 else None)
        parent.send(("done", None))
    except (InputError, WorkError) as error:
        parent.send(("error", error))
    except Exception as error:
        message = f"rank {rank}: {describe(error)}{plugin_line(error)}"
        failure = WorkError(message, failure_cause(error))
        failure.add_note(traceback.format_exc())
        parent.send(("error", failure))
    # Exiting would close this rank's sockets, and a peer's error could then hide the real one.
    threading.Event().wait()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
