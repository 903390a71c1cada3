"""Saving a fit's state so that it can go on later, on any layout."""

import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from safetensors.torch import save_file
from torch import Tensor

from lacuna import ranks
from lacuna.files import atomic
from lacuna.weight_files import TensorFiles


@dataclass(frozen=True)
class Checkpoints:
    """A folder that holds the latest state of one fit. Every rank must be able to read it."""

    folder: Path
    every: int
    """Steps between checkpoints."""

    def latest(self) -> int:
        """How many updates the newest checkpoint holds, or 0 if there is none."""
        steps = [int(each.name.removeprefix("step-")) for each in self.folder.glob("step-*")]
        return ranks.from_first(max(steps, default=0))

    def read(self, step: int, name: str, part: str) -> Tensor:
        return TensorFiles(self.folder / f"step-{step}" / f"{name}.safetensors")[part]

    def write(self, step: int, state: Iterable[tuple[str, dict[str, Tensor]]]) -> None:
        """Store one weight's tensors at a time, then drop older states. Every rank calls this."""
        if ranks.place()[0]:
            for _ in state:  # gathering a tensor takes all ranks
                pass
            return
        newest = self.folder / f"step-{step}"
        with atomic(newest) as draft:
            draft.mkdir()
            for name, parts in state:
                tensors = {part: tensor.cpu().contiguous() for part, tensor in parts.items()}
                save_file(tensors, draft / f"{name}.safetensors")
        for older in set(self.folder.iterdir()) - {newest}:
            shutil.rmtree(older)
