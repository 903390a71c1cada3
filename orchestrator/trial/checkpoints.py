"""A long trial's checkpoints, which hold its training state and its reports so far."""

import random
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import TypeAdapter, ValidationError

from lacuna.common.errors import Damaged, Note
from lacuna.common.files import private_files
from lacuna.distributed import ranks
from lacuna.training.checkpoints import State, check_hashes, read_state, write_hashes, write_state
from orchestrator.results.records import Report
from orchestrator.storage import folders

_REPORTS = "reports.json"
_STREAM = TypeAdapter(list[Report])


class TrialCheckpoints:
    """Stores the trial's list `reports` with each checkpoint, and calls `resumed` on resuming."""

    def __init__(
        self,
        root: str,
        seconds: float,
        reports: list[Report],
        resumed: Callable[[int, list[Report]], None],
        note: Note,
    ) -> None:
        self._root, self._seconds, self._reports, self._resumed = root, seconds, reports, resumed
        self._note, self._open = note, ExitStack()
        self._folder = Path()
        self._last = time.monotonic()
        self._rng_state = b""

    def _steps(self) -> list[int]:
        steps = (name.removeprefix("step-") for name in folders.folders_in(self._root))
        return [int(step) for step in steps if step.isdecimal()]

    def latest(self) -> int:
        self._rng_state = _rng_state()
        step, reports = ranks.broadcast(self._open_latest() if ranks.is_rank_zero() else (0, []))
        if step:
            self._resumed(step, reports)
        return step

    def _open_latest(self) -> tuple[int, list[Report]]:
        """Return the newest checkpoint's step and reports. The next one replaces a damaged one."""
        if not (step := max(self._steps(), default=0)):
            return 0, []
        place = f"{self._root}/step-{step}"
        self._folder = self._open.enter_context(folders.reading(place))
        try:
            check_hashes(self._folder)
            return step, _STREAM.validate_json((self._folder / _REPORTS).read_bytes())
        except (Damaged, FileNotFoundError, ValidationError) as error:
            cause = str(error).splitlines()[0]
            self._note(f"the checkpoint {place} is damaged, so the trial starts anew: {cause}")
            return 0, []

    def read(self, step: int, name: str, part: str) -> Any:
        """Read one tensor on rank 0, which alone has the checkpoint, and broadcast it."""
        tensor = read_state(self._folder, name, part) if ranks.is_rank_zero() else None
        return ranks.broadcast(tensor)

    def due(self, step: int) -> bool:
        self._open.close()  # a fetched checkpoint has been read by now
        if not ranks.broadcast(time.monotonic() - self._last >= self._seconds):
            return False
        self._last = time.monotonic()
        # Skip it if the loss draws from the global generators, whose state is not stored.
        return not ranks.any_rank(_rng_state() != self._rng_state)

    def write(self, step: int, state: State) -> None:
        if not ranks.is_rank_zero():
            write_state(None, state)
            return
        with private_files(), folders.writing(f"{self._root}/step-{step}") as folder:
            write_state(folder, state)
            (folder / _REPORTS).write_bytes(_STREAM.dump_json(self._reports))
            write_hashes(folder)
        for older in set(self._steps()) - {step}:
            folders.drop(f"{self._root}/step-{older}")
        self._last = time.monotonic()


def _rng_state() -> bytes:
    on_gpu = [torch.cuda.get_rng_state()] if ranks.device().type == "cuda" else []
    states = [torch.get_rng_state(), *(state.cpu() for state in on_gpu), *np.random.get_state()]
    return repr(random.getstate()).encode() + b"".join(np.asarray(s).tobytes() for s in states)
