"""Sums over one tensor's changes."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from scorers.localization.tensor_view import FORGET, TensorChunk, TensorView


@dataclass(frozen=True)
class Moments:
    count: int
    mean: float
    squares: float
    """Of the distances from the mean, which stay accurate when the values are nearly equal."""

    @classmethod
    def of(cls, values: Tensor) -> "Moments":
        mean = values.sum().item() / len(values)
        centred = values - mean
        return cls(len(values), mean, centred.dot(centred).item())

    @classmethod
    def pooled(cls, parts: Iterable["Moments"]) -> "Moments":
        parts = list(parts)
        count, first = sum(each.count for each in parts), parts[0].mean
        mean = first + math.fsum(each.count * (each.mean - first) for each in parts) / count
        squares = math.fsum(each.squares + each.count * (each.mean - mean) ** 2 for each in parts)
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
    """Of `size` and, with a twin, of `u` and `contrast`."""
    largest: float
    changed: int
    inside: int
    """Weights in the forget mask."""
    energy_inside: float


def tensor_stats(view: TensorView, *, twin: bool, details: bool) -> TensorStats:
    """Without `details`, only the moments are taken."""

    def of_block(block: slice) -> TensorStats:
        piece = TensorChunk(view, block)
        values = {"size": piece.size}
        if twin:
            values |= {"u": piece.u, "contrast": piece.size - piece.u}
        moments = {name: Moments.of(each) for name, each in values.items()}
        if not details:
            return TensorStats(moments, 0, 0, 0, 0)
        inside, size = view.inside(FORGET, block), piece.size
        changed, count = (int(torch.count_nonzero(each)) for each in (size, inside))
        return TensorStats(
            moments, size.max().item(), changed, count, (size * inside).dot(size).item()
        )

    chunks = view.pool.map(lambda chunk: list(map(of_block, view.blocks(chunk))), view.chunks())
    parts = [each for chunk in chunks for each in chunk]
    return TensorStats(
        {name: Moments.pooled(each.moments[name] for each in parts) for name in parts[0].moments},
        max(each.largest for each in parts),
        sum(each.changed for each in parts),
        sum(each.inside for each in parts),
        math.fsum(each.energy_inside for each in parts),
    )
