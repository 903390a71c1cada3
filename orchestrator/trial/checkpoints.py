"""A long trial's checkpoints: the state of its training, and its reports so far."""

import random
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import TypeAdapter

from lacuna.distributed import ranks
from lacuna.training.checkpoints import State, read_state, write_state
from orchestrator.results.records import Report
from orchestrator.storage import folders

_REPORTS = "reports.json"
_STREAM = TypeAdapter(list[Report])


class TrialCheckpoints:
    """`reports` is the trial's own growing list. `resumed` gets a checkpoint's step and reports."""

    def __init__(
        self,
        place: str,
        seconds: float,
        reports: list[Report],
        resumed: Callable[[int, list[Report]], None],
    ) -> None:
        self._place, self._seconds, self._reports, self._resumed = place, seconds, reports, resumed
        self._open = ExitStack()
        self._folder = Path()
        self._last = time.monotonic()
        self._generators = b""

    def _steps(self) -> list[int]:
        return [int(name.removeprefix("step-")) for name in folders.folders_in(self._place)]

    def latest(self) -> int:
        self._generators = _generators()
        first, stream = ranks.is_rank_zero(), b""
        step = ranks.broadcast(max(self._steps(), default=0) if first else 0)
        if step and first:
            self._folder = self._open.enter_context(folders.reading(f"{self._place}/step-{step}"))
            stream = (self._folder / _REPORTS).read_bytes()
        if step:
            self._resumed(step, _STREAM.validate_json(ranks.broadcast(stream)))
        return step

    def read(self, step: int, name: str, part: str) -> Any:
        """Rank 0 alone fetches a checkpoint, and sends the others one tensor at a time."""
        return ranks.broadcast(
            read_state(self._folder, name, part) if ranks.is_rank_zero() else None
        )

    def due(self, step: int) -> bool:
        self._open.close()  # by now it has been read
        if not ranks.broadcast(time.monotonic() - self._last >= self._seconds):
            return False
        self._last = time.monotonic()
        # A loss that draws from the global generators would go on with other numbers.
        return not ranks.any_rank(_generators() != self._generators)

    def write(self, step: int, state: State) -> None:
        if not ranks.is_rank_zero():
            write_state(None, state)
            return
        with folders.writing(f"{self._place}/step-{step}") as folder:
            write_state(folder, state)
            (folder / _REPORTS).write_bytes(_STREAM.dump_json(self._reports))
        for older in set(self._steps()) - {step}:
            folders.drop(f"{self._place}/step-{older}")
        self._last = time.monotonic()


def _generators() -> bytes:
    on_gpu = [torch.cuda.get_rng_state()] if ranks.device().type == "cuda" else []
    of_torch = [each.numpy() for each in (torch.get_rng_state(), *on_gpu)]
    return repr(random.getstate()).encode() + b"".join(
        np.asarray(each).tobytes() for each in (*of_torch, *np.random.get_state())
    )
