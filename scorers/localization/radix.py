"""A histogram of the raw score in one pass, without sorting.

A positive float sorts as its bits do, so its leading bits give bins of equal relative width at
every scale. A value with no further bits, as most 16-bit differences are, gets a bin of its own.
"""

import threading
from collections.abc import Iterable, Sequence

import numpy as np
import torch

from lacuna.distributed import ranks
from lacuna.evaluation.auc import ScoreHistogram
from lacuna.scorers.localization.tensor_view import TensorView
from lacuna.scorers.localization.worker_pool import WorkerPool

_SHIFT = 52 - 11  # keeps 11 bits of the mantissa
_FIRST, _LAST = (2 * (int(np.float64(2.0**power).view(np.int64)) >> _SHIFT) for power in (-36, 4))
_BINS = _LAST - _FIRST + 2
# Bin b is stored at b + (b >> _SKEW), so that the bins of round values share no cache set.
_SKEW = 7
_ROW = _BINS + (_BINS - 1 >> _SKEW)


class RadixCount:
    """Bin 0 holds the zeros, bin 1 all else up to 2**-36, and the last bin all from 16 on."""

    def __init__(self, masks: Sequence[str], pool: WorkerPool) -> None:
        self._masks, self._pool = masks, pool
        self._table = torch.zeros(_ROW << len(masks), dtype=torch.long, device=pool.device)
        self._lock = threading.Lock()

    def add(self, views: Iterable[TensorView]) -> None:
        chunks = ((view, chunk) for view in views for chunk in view.chunks(spread=False))
        self._pool.run(lambda pair: self._add_chunk(*pair), chunks)

    def _add_chunk(self, view: TensorView, chunk: slice) -> None:
        before, after = (view.flat(model) for model in (view.inputs.before, view.inputs.after))
        labels, blocks = view.labels(self._masks, chunk), view.blocks(chunk)
        sizes = [block.stop - block.start for block in blocks]
        indices = torch.empty_like(labels, dtype=torch.int32)
        # The operations are in place on a few buffers, which therefore stay in the cache.
        wide, narrow = indices.new_empty(2, sizes[0], dtype=torch.long), indices.new_empty(sizes[0])
        parts = zip(blocks, labels.split(sizes), indices.split(sizes), strict=True)
        for block, block_labels, bins in parts:
            (bits, spare), up = wide[:, : len(block_labels)], narrow[: len(block_labels)]
            change = bits.view(torch.float64).copy_(after[block])
            change.sub_(spare.view(torch.float64).copy_(before[block])).abs_()
            bins.copy_(torch.bitwise_right_shift(bits, _SHIFT, out=spare))
            up.copy_(bits.neg_().bitwise_right_shift_(_SHIFT))
            # The floor plus the ceiling is even for a value on the grid, and otherwise odd.
            bins.sub_(up).clamp_(_FIRST, _LAST).sub_(up.clamp_(min=-1)).sub_(_FIRST)
            bins.add_(torch.bitwise_right_shift(bins, _SKEW, out=up))
            bins.add_(up.copy_(block_labels), alpha=_ROW)
        counts = indices.bincount(minlength=len(self._table))
        with self._lock:
            self._table += counts
        if counts[_ROW - 1 :: _ROW].any():  # the last bin also gets NaN and infinity
            for model in (view.inputs.before, view.inputs.after):
                view.require_finite(model, chunk)

    def histogram(self) -> ScoreHistogram:
        """Return the histogram of what all ranks have added."""
        bins = np.arange(_BINS)
        table = ranks.all_reduce_sum(self._table).view(-1, _ROW).cpu().numpy()
        counts = table[:, bins + (bins >> _SKEW)]
        used = np.flatnonzero(counts.any(axis=0))
        keys = used - 1 + _FIRST
        below, above = ((key >> 1 << _SHIFT).view(np.float64) for key in (keys, keys + 1))
        low = np.where(keys % 2, np.nextafter(below, np.inf), below)
        low[used == 1] = np.nextafter(0, 1)
        above[used == _BINS - 1] = np.inf
        low[used == 0] = above[used == 0] = 0
        histogram = ScoreHistogram(low, len(self._masks))  # which adds an empty bin at the bottom
        histogram.counts[1:], histogram.low[1:], histogram.high[1:] = counts[:, used].T, low, above
        return histogram
