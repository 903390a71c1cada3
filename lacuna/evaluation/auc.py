"""Tie-aware ROC figures of a stream of scores, in memory that ignores its length.

Scores are counted into bins that each know their lowest and highest score, so only the pairs inside
a bin of several values are in doubt. The bins are cut at a sample's quantiles, which no outlier can
squeeze. Where the doubt is still too large, the worst bins are split and the stream is read again.
"""

import math
import threading
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lacuna.distributed.ranks import CPU, all_gather

Floats = NDArray[np.float64]

TOLERANCE = 9e-5
"""The most that an AUC can be off."""
TOP_TOLERANCE = 1e-3
"""The same for the precision among the top scores."""
BINS = 8192
_NEW_CUTS = 1 << 15
_CUTS_AT_TOP = 512
_SAMPLE = 1 << 16


def ordered(values: Tensor) -> Tensor:
    """`values` sorted, perhaps in place. On a CPU, NumPy sorts several times faster than torch."""
    if values.device != CPU:
        return values.sort().values
    values.numpy().sort()
    return values


def alone(values: Floats) -> Floats:
    """The cuts that give each of `values` a bin to itself."""
    with np.errstate(over="ignore"):
        return np.concatenate([values, np.nextafter(values, np.inf)])


def quantile_edges(sample: Floats, tops: Sequence[float] = ()) -> Floats:
    """Cuts for bins of equal mass, with finer ones wherever a share in `tops` may end."""
    sample = np.sort(sample)
    last = len(sample) - 1
    step = max(1, len(sample) // BINS)
    places = np.linspace(0, last, min(BINS, len(sample))).astype(int)
    tied = sample[places] == sample[np.minimum(places + max(1, step // 2), last)]
    cuts = [sample[places], alone(sample[places[tied]])]
    for share in tops:
        centre, doubt = (1 - share) * last, 5 * math.sqrt(share * last) + 2
        near = np.linspace(centre - doubt, centre + doubt, _CUTS_AT_TOP)
        cuts.append(np.interp(near, np.arange(len(sample)), sample))
    return np.concatenate(cuts)


class ScoreHistogram:
    """Counts by bin and label. Bit m of a label says whether the score is a positive of mask m."""

    def __init__(self, cuts: Floats, masks: int = 1) -> None:
        self.cuts = np.unique(np.append(cuts, -np.inf))
        self.masks = masks
        self.counts = np.zeros((len(self.cuts), 1 << masks), dtype=np.int64)
        self.low = np.full(len(self.cuts), np.inf)
        self.high = -self.low
        self._lock = threading.Lock()

    def add(self, scores: Tensor, label: int) -> None:
        """Count sorted fp64 scores that share a label. Threads may do so at once."""
        found = torch.searchsorted(scores, torch.from_numpy(self.cuts).to(scores.device))
        starts = found.cpu().numpy()
        sizes = np.diff(starts, append=len(scores))
        at = np.flatnonzero(sizes)
        ends = torch.from_numpy(np.column_stack([starts, starts + sizes - 1])[at].ravel())
        low, high = scores.index_select(0, ends.to(scores.device)).cpu().numpy().reshape(-1, 2).T
        with self._lock:
            self.counts[:, label] += sizes
            self.low[at] = np.minimum(self.low[at], low)
            self.high[at] = np.maximum(self.high[at], high)

    def absorb(self, other: "ScoreHistogram", convert: Callable[[Floats], Floats]) -> None:
        """Add a tally on another scale. Each of its bins must convert into one of these."""
        full = other.counts.any(axis=1)
        low, high = convert(other.low[full]), convert(other.high[full])
        at = self.cuts.searchsorted(low, "right") - 1
        np.add.at(self.counts, at, other.counts[full])
        np.minimum.at(self.low, at, low)
        np.maximum.at(self.high, at, high)

    def merge_ranks(self) -> None:
        """Add what the other ranks have counted into the same bins."""
        counts, low, high = zip(
            *all_gather(lambda: (self.counts, self.low, self.high)), strict=True
        )
        self.counts, self.low, self.high = np.sum(counts, 0), np.min(low, 0), np.max(high, 0)

    def _sides(self, mask: int) -> tuple[Floats, Floats]:
        inside = np.arange(self.counts.shape[1]) >> mask & 1 == 1
        negatives, positives = (self.counts[:, side].sum(axis=1) for side in (~inside, inside))
        return negatives.astype(float), positives.astype(float)

    def auc(self, mask: int = 0) -> float | None:
        """None unless both labels occur."""
        negatives, positives = self._sides(mask)
        pairs = negatives.sum() * positives.sum()
        wins = (positives * (negatives.cumsum() - negatives / 2)).sum()
        return float(wins / pairs) if pairs else None

    def roc(self, mask: int, points: int) -> Floats:
        """The true-positive rate at evenly spaced false-positive rates, from 0 to 1."""
        false, true = (np.append(0, side[::-1].cumsum()) / side.sum() for side in self._sides(mask))
        return np.interp(np.linspace(0, 1, points), false, true)

    def top(self, mask: int, share: float) -> float:
        """The positives' share of the top `share` of the scores. A tie at the cut is shared."""
        return self._top(mask, share)[0]

    def _top(self, mask: int, share: float) -> tuple[float, float, int]:
        """That figure, the most that it can be off, and the bin in which the top ends."""
        negatives, positives = self._sides(mask)
        sizes = negatives + positives
        wanted = max(1, math.floor(share * sizes.sum() + 1e-6))
        above = sizes.sum() - sizes.cumsum()
        at = int(np.argmax(above < wanted))
        taken = wanted - above[at]
        fair = taken * positives[at] / sizes[at]
        off = max(min(taken, positives[at]) - fair, fair - max(0, taken - negatives[at]))
        off *= self.low[at] < self.high[at]
        return float((positives[at + 1 :].sum() + fair) / wanted), off / wanted, at

    def finer(self, tops: Sequence[float] = ()) -> "ScoreHistogram | None":
        """An empty tally with the doubtful bins split, or None if every figure is good enough."""
        doubtful: set[int] = set()
        for mask in range(self.masks):
            negatives, positives = self._sides(mask)
            pairs = negatives.sum() * positives.sum()
            doubt = negatives * positives * (self.low < self.high) / 2
            if doubt.sum() > TOLERANCE * pairs:
                order = doubt.argsort()
                doubtful.update(order[doubt[order].cumsum() > TOLERANCE * pairs / 2].tolist())
            ends = [self._top(mask, share) for share in tops]
            doubtful.update(at for _, off, at in ends if off > TOP_TOLERANCE)
        if not doubtful:
            return None
        bins = sorted(doubtful)
        low, high = self.low[bins], self.high[bins]
        inner = _between(low, high, max(4, _NEW_CUTS // len(bins)))
        return ScoreHistogram(np.concatenate([self.cuts, alone(low), inner, high]), self.masks)


def _between(low: Floats, high: Floats, parts: int) -> Floats:
    """Cuts that leave equally many floats in each part, so that a few splits reach any scale."""

    def counted(bits: NDArray[np.int64]) -> NDArray[np.int64]:  # its own inverse
        return bits ^ (bits >> 63 & np.iinfo(np.int64).max)

    first, last = counted(low.view(np.int64)), counted(high.view(np.int64))
    step = np.maximum(1, last // parts - first // parts)
    steps = np.column_stack([first, *[step] * (parts - 1)])
    return counted(np.minimum(steps.cumsum(axis=1), last[:, None])).view(np.float64).ravel()


def streamed_auc(stream: Callable[[], Iterable[tuple[Tensor, Tensor]]]) -> float | None:
    """The AUC of scores against their booleans. `stream` must yield the same pairs each time."""
    sample = [torch.zeros(1, dtype=torch.float64)]
    for scores, _ in stream():
        stride = scores.numel() // _SAMPLE * 2 + 1  # odd, so that it seldom keeps to a few columns
        sample.append(scores.reshape(-1)[::stride].double().cpu())
    histogram = ScoreHistogram(quantile_edges(torch.cat(sample).numpy()))
    while True:
        for scores, labels in stream():
            for label, side in enumerate((~labels, labels)):
                histogram.add(ordered(scores[side].double()), label)
        if not (finer := histogram.finer()):
            return histogram.auc()
        histogram = finer
