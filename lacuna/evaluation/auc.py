"""ROC-AUC and precision at k of a stream of scores, with ties, in bounded memory.

Scores are counted in a histogram that knows each bin's lowest and highest score, so only the pairs
within a bin of several values are uncertain. The bin edges are a sample's quantiles, which outliers
cannot distort. If the error bound is too large, the worst bins are split and the stream is reread.
"""

import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lacuna.distributed.ranks import CPU, all_gather
from lacuna.modeling.masks import Mask, block_matrices
from lacuna.modeling.types import CausalLM

Floats = NDArray[np.float64]

TOLERANCE = 9e-5
"""The largest error of an AUC."""
TOP_TOLERANCE = 1e-3
"""The largest error of a precision among the top scores."""
BINS = 8192
_NEW_EDGES = 1 << 15
_EDGES_AT_TOP = 512
_SAMPLE = 1 << 16


def sort_values(values: Tensor) -> Tensor:
    """Sort `values`, possibly in place. On a CPU, NumPy is several times faster than torch."""
    if values.device != CPU:
        return values.sort().values
    values.numpy().sort()
    return values


def isolating_edges(values: Floats) -> Floats:
    """Return the bin edges that give each of `values` a bin of its own."""
    with np.errstate(over="ignore"):
        return np.concatenate([values, np.nextafter(values, np.inf)])


def quantile_edges(sample: Floats, tops: Sequence[float] = ()) -> Floats:
    """Return edges for bins of equal mass, and finer ones near each top share in `tops`."""
    sample = np.sort(sample)
    last = len(sample) - 1
    step = max(1, len(sample) // BINS)
    indices = np.linspace(0, last, min(BINS, len(sample))).astype(int)
    tied = sample[indices] == sample[np.minimum(indices + max(1, step // 2), last)]
    edges = [sample[indices], isolating_edges(sample[indices[tied]])]
    for share in tops:
        centre, margin = (1 - share) * last, 5 * math.sqrt(share * last) + 2
        near = np.linspace(centre - margin, centre + margin, _EDGES_AT_TOP)
        edges.append(np.interp(near, np.arange(len(sample)), sample))
    return np.concatenate(edges)


class ScoreHistogram:
    """Counts of scores by bin and label. Bit m of a label marks a positive of mask m."""

    def __init__(self, edges: Floats, masks: int = 1) -> None:
        self.edges = np.unique(np.append(edges, -np.inf))
        self.masks = masks
        self.counts = np.zeros((len(self.edges), 1 << masks), dtype=np.int64)
        self.low = np.full(len(self.edges), np.inf)
        self.high = -self.low
        self._lock = threading.Lock()

    def add(self, scores: Tensor, label: int) -> None:
        """Count sorted fp64 scores that share a label. This is thread-safe."""
        indices = torch.searchsorted(scores, torch.from_numpy(self.edges).to(scores.device))
        starts = indices.cpu().numpy()
        sizes = np.diff(starts, append=len(scores))
        filled = np.flatnonzero(sizes)
        ends = torch.from_numpy(np.column_stack([starts, starts + sizes - 1])[filled].ravel())
        low, high = scores.index_select(0, ends.to(scores.device)).cpu().numpy().reshape(-1, 2).T
        with self._lock:
            self.counts[:, label] += sizes
            self.low[filled] = np.minimum(self.low[filled], low)
            self.high[filled] = np.maximum(self.high[filled], high)

    def add_converted(self, other: "ScoreHistogram", convert: Callable[[Floats], Floats]) -> None:
        """Add a histogram on another scale. Each of its bins must convert into one of ours."""
        full = other.counts.any(axis=1)
        low, high = convert(other.low[full]), convert(other.high[full])
        bins = self.edges.searchsorted(low, "right") - 1
        np.add.at(self.counts, bins, other.counts[full])
        np.minimum.at(self.low, bins, low)
        np.maximum.at(self.high, bins, high)

    def merge_ranks(self) -> None:
        """Add the counts of the other ranks, which must have the same bins."""
        parts = all_gather(lambda: (self.counts, self.low, self.high))
        counts, low, high = zip(*parts, strict=True)
        self.counts, self.low, self.high = np.sum(counts, 0), np.min(low, 0), np.max(high, 0)

    def _label_counts(self, mask: int) -> tuple[Floats, Floats]:
        inside = np.arange(self.counts.shape[1]) >> mask & 1 == 1
        negatives, positives = (self.counts[:, side].sum(axis=1) for side in (~inside, inside))
        return negatives.astype(float), positives.astype(float)

    def auc(self, mask: int = 0) -> float | None:
        """Return the ROC-AUC, or None unless both labels occur."""
        negatives, positives = self._label_counts(mask)
        pairs = negatives.sum() * positives.sum()
        wins = (positives * (negatives.cumsum() - negatives / 2)).sum()
        return float(wins / pairs) if pairs else None

    def roc(self, mask: int, points: int) -> Floats:
        """Return the true-positive rate at evenly spaced false-positive rates, from 0 to 1."""
        sides = self._label_counts(mask)
        false, true = (np.append(0, side[::-1].cumsum()) / side.sum() for side in sides)
        return np.interp(np.linspace(0, 1, points), false, true)

    def precision_at(self, mask: int, share: float) -> float:
        """Return the precision among the top `share` of the scores. Ties count pro rata."""
        return self._precision_at(mask, share)[0]

    def _precision_at(self, mask: int, share: float) -> tuple[float, float, int]:
        """Return that precision, its largest error, and the bin in which the top share ends."""
        negatives, positives = self._label_counts(mask)
        sizes = negatives + positives
        wanted = max(1, math.floor(share * sizes.sum() + 1e-6))
        above = sizes.sum() - sizes.cumsum()
        last = int(np.argmax(above < wanted))
        taken = wanted - above[last]
        expected = taken * positives[last] / sizes[last]
        most, least = min(taken, positives[last]), max(0, taken - negatives[last])
        error = max(most - expected, expected - least) * (self.low[last] < self.high[last])
        return float((positives[last + 1 :].sum() + expected) / wanted), error / wanted, last

    def refined(self, tops: Sequence[float] = ()) -> "ScoreHistogram | None":
        """Return an empty histogram with the imprecise bins split, or None if there are none."""
        imprecise: set[int] = set()
        for mask in range(self.masks):
            negatives, positives = self._label_counts(mask)
            pairs = negatives.sum() * positives.sum()
            error = negatives * positives * (self.low < self.high) / 2
            if error.sum() > TOLERANCE * pairs:
                order = error.argsort()
                imprecise.update(order[error[order].cumsum() > TOLERANCE * pairs / 2].tolist())
            ends = [self._precision_at(mask, share) for share in tops]
            imprecise.update(last for _, error, last in ends if error > TOP_TOLERANCE)
        if not imprecise:
            return None
        bins = sorted(imprecise)
        low, high = self.low[bins], self.high[bins]
        inner = _edges_between(low, high, max(4, _NEW_EDGES // len(bins)))
        edges = np.concatenate([self.edges, isolating_edges(low), inner, high])
        return ScoreHistogram(edges, self.masks)


def _edges_between(low: Floats, high: Floats, parts: int) -> Floats:
    """Return edges with equally many floats between them, so that few splits reach any scale."""

    def ordinal(bits: NDArray[np.int64]) -> NDArray[np.int64]:  # its own inverse
        return bits ^ (bits >> 63 & np.iinfo(np.int64).max)

    first, last = ordinal(low.view(np.int64)), ordinal(high.view(np.int64))
    step = np.maximum(1, last // parts - first // parts)
    steps = np.column_stack([first, *[step] * (parts - 1)])
    return ordinal(np.minimum(steps.cumsum(axis=1), last[:, None])).view(np.float64).ravel()


def streamed_auc(stream: Callable[[], Iterable[tuple[Tensor, Tensor]]]) -> float | None:
    """Return the ROC-AUC of (scores, labels) pairs. `stream` must yield the same each time."""
    sample = [torch.zeros(1, dtype=torch.float64)]
    for scores, _ in stream():
        stride = scores.numel() // _SAMPLE * 2 + 1  # odd, so that it rarely aligns with the columns
        sample.append(scores.reshape(-1)[::stride].double().cpu())
    histogram = ScoreHistogram(quantile_edges(torch.cat(sample).numpy()))
    while True:
        for scores, labels in stream():
            for label, side in enumerate((~labels, labels)):
                histogram.add(sort_values(scores[side].double()), label)
        if not (refined := histogram.refined()):
            return histogram.auc()
        histogram = refined


def mask_auc(model: CausalLM, mask: Mask, score: Callable[[str], Tensor]) -> float | None:
    """Return the ROC-AUC of `score(name)`, which may broadcast, against the mask.

    As in LACUNA, only attention and MLP matrices that have both labels are scored.
    """
    scored = {id(weight) for weight in block_matrices(model).values()}

    def stream() -> Iterator[tuple[Tensor, Tensor]]:
        for name, inside in mask.items():
            weight = model.get_parameter(name)  # raises on a name that the model lacks
            if id(weight) in scored and inside.any() and not inside.all():
                yield score(name).detach().cpu().expand(inside.shape), inside

    return streamed_auc(stream)
