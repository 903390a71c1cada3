"""Statistics of the changes in one tensor."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from lacuna.scorers.localization.tensor_view import FORGET, TensorChunk, TensorView


@dataclass(frozen=True)
class Moments:
    count: int
    mean: float
    squares: float
    """The sum of squared deviations, which stays accurate when the values are nearly equal."""

    @classmethod
    def of(cls, values: Tensor) -> "Moments":
        mean = values.sum().item() / len(values)
        centred = values - mean
        return cls(len(values), mean, centred.dot(centred).item())

    @classmethod
    def pooled(cls, parts: Iterable["Moments"]) -> "Moments":
        parts = list(parts)
        count, first = sum(part.count for part in parts), parts[0].mean
        mean = first + math.fsum(part.count * (part.mean - first) for part in parts) / count
        squares = math.fsum(part.squares + part.count * (part.mean - mean) ** 2 for part in parts)
        return cls(count, mean, squares)

    @property
    def sd(self) -> float:
        return math.sqrt(self.squares / self.count)

    @property
    def energy(self) -> float:
        return self.squares + self.count * self.mean**2


@dataclass(frozen=True)
class TensorStats:
    moments: dict[str, Moments]
    """The moments of `size` and, with a twin, of `u` and `contrast`."""
    largest: float
    changed: int
    inside: int
    """The number of weights in the forget mask."""
    energy_inside: float


def tensor_stats(view: TensorView, *, twin: bool, details: bool) -> TensorStats:
    """Compute a tensor's statistics. Without `details`, only the moments are computed."""

    def of_block(block: slice) -> TensorStats:
        piece = TensorChunk(view, block)
        values = {"size": piece.size}
        if twin:
            values |= {"u": piece.u, "contrast": piece.size - piece.u}
        moments = {name: Moments.of(tensor) for name, tensor in values.items()}
        if not details:
            return TensorStats(moments, 0, 0, 0, 0)
        inside, size = view.inside(FORGET, block), piece.size
        changed, count = (int(torch.count_nonzero(tensor)) for tensor in (size, inside))
        energy = (size * inside).dot(size).item()
        return TensorStats(moments, size.max().item(), changed, count, energy)

    chunks = view.pool.map(lambda chunk: list(map(of_block, view.blocks(chunk))), view.chunks())
    parts = [stats for chunk in chunks for stats in chunk]
    return TensorStats(
        {name: Moments.pooled(part.moments[name] for part in parts) for name in parts[0].moments},
        max(part.largest for part in parts),
        sum(part.changed for part in parts),
        sum(part.inside for part in parts),
        math.fsum(part.energy_inside for part in parts),
    )
