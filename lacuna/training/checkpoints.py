"""Checkpoints of a fit, which can be resumed under any number of ranks and ZeRO stage."""

import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from safetensors.torch import save_file
from torch import Tensor

from lacuna.common.files import atomic
from lacuna.distributed import ranks
from lacuna.modeling.weight_files import TensorFiles

State = Iterable[tuple[str, dict[str, Tensor]]]
"""Each trained weight's name, with its master tensor and its optimiser moments."""


class CheckpointStore(Protocol):
    """Where a fit keeps its checkpoints. Every rank makes every call."""

    def latest(self) -> int:
        """Return the step of the newest checkpoint, or 0 if there is none."""

    def read(self, step: int, name: str, part: str) -> Tensor: ...

    def due(self, step: int) -> bool: ...

    def write(self, step: int, state: State) -> None: ...


def read_state(folder: Path, name: str, part: str) -> Tensor:
    return TensorFiles(folder / f"{name}.safetensors")[part]


def write_state(folder: Path | None, state: State) -> None:
    """Write one file for each weight. Other ranks pass no folder, and only help to gather."""
    for name, parts in state:
        if folder:
            folder.mkdir(exist_ok=True)
            tensors = {part: tensor.cpu().contiguous() for part, tensor in parts.items()}
            save_file(tensors, folder / f"{name}.safetensors")


@dataclass(frozen=True)
class Checkpoints:
    """A folder that holds the latest state of one fit. Every rank must be able to read it."""

    folder: Path
    every: int
    """The number of steps between checkpoints."""

    def latest(self) -> int:
        steps = [int(path.name.removeprefix("step-")) for path in self.folder.glob("step-*")]
        return ranks.broadcast(max(steps, default=0))

    def read(self, step: int, name: str, part: str) -> Tensor:
        return read_state(self.folder / f"step-{step}", name, part)

    def due(self, step: int) -> bool:
        return step % self.every == 0

    def write(self, step: int, state: State) -> None:
        if not ranks.is_rank_zero():
            write_state(None, state)
            return
        newest = self.folder / f"step-{step}"
        with atomic(newest) as draft:
            write_state(draft, state)
        for older in set(self.folder.iterdir()) - {newest}:
            shutil.rmtree(older)
