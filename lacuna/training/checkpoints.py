"""Checkpoints of a fit, which can be resumed under any number of ranks and ZeRO stage."""

import json
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from safetensors.torch import save_file
from torch import Tensor

from lacuna.common import heartbeat
from lacuna.common.errors import Damaged, Note
from lacuna.common.files import atomic, hash_file
from lacuna.distributed import ranks
from lacuna.modeling.weight_files import TensorFiles

State = Iterable[tuple[str, dict[str, Tensor]]]
"""Each trained weight's name, with its master tensor and its optimiser moments."""
_HASHES = "sha256.json"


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


def write_hashes(folder: Path) -> None:
    """Complete a checkpoint with the hashes of its files."""
    (folder / _HASHES).write_text(_hashes(folder), "utf-8")


def check_hashes(folder: Path) -> None:
    """Raise `Damaged` unless a checkpoint is as it was written."""
    stored = folder / _HASHES
    if not stored.exists() or stored.read_bytes() != _hashes(folder).encode():
        raise Damaged("a file of it is missing, truncated or changed")


def _hashes(folder: Path) -> str:
    hashes = {}
    for file in sorted(folder.glob("[!.]*")):
        if file.name != _HASHES:
            hashes[file.name] = hash_file(file)
            heartbeat.beat()
    return json.dumps(hashes)


@dataclass(frozen=True)
class Checkpoints:
    """A folder that holds the latest state of one fit. Every rank must be able to read it."""

    folder: Path
    every: int
    """The number of steps between checkpoints."""
    note: Note = lambda _note: None

    def latest(self) -> int:
        steps = [int(path.name.removeprefix("step-")) for path in self.folder.glob("step-*")]
        step = max(steps, default=0)
        if step and ranks.is_rank_zero():
            try:
                check_hashes(newest := self.folder / f"step-{step}")
            except Damaged as error:  # the next checkpoint replaces it
                self.note(f"the checkpoint {newest} is damaged, so its stage starts anew: {error}")
                step = 0
        return ranks.broadcast(step)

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
            write_hashes(draft)
            shutil.rmtree(newest, ignore_errors=True)
        for older in set(self.folder.iterdir()) - {newest}:
            shutil.rmtree(older)
