"""Tie-aware ROC-AUC of a stream of scores, in memory that ignores its length.

A float's size sorts as its bit pattern does, so a histogram over the leading bits has the same
relative resolution at every scale, and no outlier can squeeze the other scores into one bin. Only
the pairs inside a bin are in doubt. Where they could move the result by more than `TOLERANCE`, a
second pass resolves the worst bins down to single values.
"""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

Stream = Callable[[], Iterable[tuple[NDArray[np.float32], NDArray[np.bool_]]]]
"""Yields scores with their labels. It may be called twice, and must yield the same again."""

TOLERANCE = 5e-5
_LOW_BITS = 12
_LOW_MASK = (1 << _LOW_BITS) - 1
_BINS = 2 << (32 - _LOW_BITS)
_CHUNK = 1 << 18


def streamed_auc(stream: Stream) -> float | None:
    """The AUC to within `TOLERANCE`, or None unless both labels occur."""
    counts = np.zeros((_BINS, 2), dtype=np.int64)
    for bins, _, labels in _chunks(stream):
        np.add.at(counts.reshape(-1), 2 * bins + labels, 1)
    used = np.flatnonzero(counts[:, 0] | counts[:, 1])
    counts = counts[used]
    pairs = counts.sum(axis=0).prod(dtype=np.float64)
    if not pairs:
        return None
    wins = _wins(counts)

    # An even bin holds one exact value (such as 0), so its ties are real.
    doubt = np.where(used % 2, counts.prod(axis=1, dtype=np.float64) / 2, 0)
    order = np.argsort(doubt)
    worst = order[np.cumsum(doubt[order]) > TOLERANCE * pairs]
    if len(worst):
        wins += _exact_wins(stream, used[worst]) - doubt[worst].sum()
    return float(wins / pairs)


def order_keys(scores: NDArray[np.float32]) -> NDArray[np.int32]:
    """Integers that sort as the scores do. -0.0 is 0."""
    bits = scores.view(np.int32)
    sign = bits >> 31
    return ((bits & 0x7FFFFFFF) ^ sign) - sign


def _chunks(stream: Stream) -> Iterator[tuple[NDArray[np.int32], ...]]:
    """Each score's bin, its bits below the bin's, and its label."""
    for scores, labels in stream():
        flat_scores, flat = scores.reshape(-1), labels.reshape(-1)
        for start in range(0, len(flat), _CHUNK):
            bits = order_keys(flat_scores[start : start + _CHUNK])
            low = bits & _LOW_MASK
            bins = 2 * (bits >> _LOW_BITS) + _BINS // 2 + (low != 0)
            yield bins, low, flat[start : start + _CHUNK].astype(np.int32)


def _wins(counts: NDArray[np.int64]) -> float:
    """The pairs in which the positive scores higher, with those in one bin counted as half."""
    negatives, positives = counts.astype(np.float64).T
    return float((positives * (np.cumsum(negatives) - negatives / 2)).sum())


def _exact_wins(stream: Stream, chosen: NDArray[np.intp]) -> float:
    """The true wins among the pairs inside each of the `chosen` bins."""
    slots = np.full(_BINS, -1, dtype=np.int32)
    slots[chosen] = np.arange(len(chosen))
    counts = np.zeros((len(chosen), _LOW_MASK + 1, 2), dtype=np.int64)
    for bins, low, labels in _chunks(stream):
        slot = slots[bins]
        hit = slot >= 0
        np.add.at(counts.reshape(-1), ((slot[hit] << _LOW_BITS) + low[hit]) * 2 + labels[hit], 1)
    return sum(_wins(one_bin) for one_bin in counts)
