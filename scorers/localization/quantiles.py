"""The quantile of each change within its tensor."""

import tempfile
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from lacuna.evaluation.auc import BINS, Floats, isolating_edges, sort_values
from lacuna.modeling.weight_files import Tensors
from lacuna.scorers.localization.tensor_view import TensorChunk, TensorView

_IN_MEMORY = 1 << 25
"""The most weights that are sorted in memory, over all runs. More go through a temporary file."""


@dataclass(frozen=True)
class QuantileTable:
    """The sorted sizes of one tensor's changes. Equal ones share the mean of their ranks."""

    values: Floats
    starts: NDArray[np.int64] | None = None
    """If `values` has no repeats: the number of changes below each value, then the total."""

    @property
    def _last(self) -> int:
        return (len(self.values) if self.starts is None else int(self.starts[-1])) - 1

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + (0 if self.starts is None else self.starts.nbytes)

    def of(self, sizes: Floats) -> Floats:
        """Return the quantile, from 0 to 1, of sizes that occur in the tensor."""
        first = self.values.searchsorted(sizes)
        if self.starts is None:
            return (first + self.values.searchsorted(sizes, "right") - 1) / (2 * self._last)
        return (self.starts[first] + self.starts[first + 1] - 1) / (2 * self._last)

    def _at(self, quantiles: Floats) -> Floats:
        places = (quantiles.clip(0, 1) * self._last).astype(np.int64)
        if self.starts is not None:
            places = self.starts.searchsorted(places, "right") - 1
        return self.values[places]

    def thresholds(self, edges: Floats) -> Floats:
        """Return, for each edge, the smallest size whose quantile is at or above it."""
        sizes = self._at(edges)
        return np.where(self.of(sizes) >= edges, sizes, np.nextafter(sizes, np.inf))

    def ties(self) -> Floats:
        """Return the edges that isolate the quantiles which many changes share."""
        sizes, counts = np.unique(self._at(np.linspace(0, 1, 2 * BINS)), return_counts=True)
        return isolating_edges(self.of(sizes[counts > 1]))


def quantiles(view: TensorView, after: Tensors) -> QuantileTable:
    return _from_repeats(view, after) or _from_sorting(view, after)


def _from_repeats(view: TensorView, after: Tensors) -> QuantileTable | None:
    """Count distinct changes, of which 16-bit weights have few. Return None if too many."""

    def repeats(chunk: slice) -> list[np.ndarray]:
        sizes = sort_values(TensorChunk(view, chunk).change_to(after).abs_())
        return [tensor.cpu().numpy() for tensor in sizes.unique_consecutive(return_counts=True)]

    chunks = view.chunks()
    values, counts = np.empty(0), np.empty(0)
    for start in range(0, len(chunks), view.pool.size):
        parts = [(values, counts), *view.pool.map(repeats, chunks[start:][: view.pool.size])]
        if sum(len(part[0]) for part in parts) > min(view.size // 4, 1 << 20):
            return None
        values, counts = (np.concatenate(part) for part in zip(*parts, strict=True))
        order = values.argsort(kind="stable")  # which merges sorted runs
        values = values[order]
        firsts = np.flatnonzero(np.diff(values, prepend=-1))
        values, counts = values[firsts], np.add.reduceat(counts[order], firsts)
    return QuantileTable(values, np.append(0, counts.cumsum()).astype(np.int64))


def _from_sorting(view: TensorView, after: Tensors) -> QuantileTable:
    sizes: Floats
    if view.size * (1 + len(view.inputs.other_fields)) <= _IN_MEMORY:
        sizes = np.empty(view.size)
    else:
        with tempfile.TemporaryFile() as file:
            for _ in range(0, view.size, 1 << 20):  # a full disk would kill a write to the mapping
                file.write(bytes(8 << 20))
            sizes = np.asarray(np.memmap(file, np.float64, "r+", shape=(view.size,)))

    def fill(chunk: slice) -> None:
        torch.from_numpy(sizes[chunk]).copy_(TensorChunk(view, chunk).change_to(after).abs_())

    def halves(part: Floats) -> list[Floats]:
        part.partition(len(part) // 2)
        return np.split(part, [len(part) // 2])

    view.pool.run(fill, view.chunks())
    parts = [sizes]
    while len(parts) < view.pool.size and len(parts[0]) > 1:
        parts = [half for both in view.pool.map(halves, parts) for half in both]
    view.pool.run(np.ndarray.sort, parts)
    return QuantileTable(sizes)
