"""The passes over the scored tensors, which end in a tally for each score."""

import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lacuna.distributed.ranks import all_gather, map_sharded, shard
from lacuna.evaluation.auc import BINS, Floats, ScoreHistogram, ordered, quantile_edges
from scorers.localization.formulas import EPSILON, FORMULAS, SCALED
from scorers.localization.inputs import Group, LocalizationInputs, group_of
from scorers.localization.moments import Moments, TensorStats, tensor_stats
from scorers.localization.quantiles import QuantileTable, quantiles
from scorers.localization.radix import RadixCount
from scorers.localization.tensor_view import TensorChunk, TensorView, WorkerPool

TOPS = (0.001, 0.01, 0.05, 0.1)
PILOT = 1 << 18
"""The weights from whose scores the bins are cut."""
_KEPT_BYTES = 1 << 28
"""Ranks are kept from one pass to the next while they take no more than this."""

Key = str | Group
"""A score, or a group's own `qtile`."""


class HistogramPasses:
    """Tallies scores against masks that all have both labels in each of the tensors `names`.

    The ranks divide the tensors among themselves, and each ends with the tallies of all.
    """

    def __init__(
        self,
        inputs: LocalizationInputs,
        names: Sequence[str],
        masks: Sequence[str],
        pool: WorkerPool,
    ) -> None:
        self._inputs, self._names, self._masks, self._pool = inputs, names, masks, pool
        self._ranks: dict[tuple[str, int], QuantileTable] = {}
        self._room = _KEPT_BYTES
        self._divisors: dict[str, dict[str, float]] = {}
        self._ties: dict[Group, list[Floats]] = defaultdict(list)
        self._sample: dict[str, dict[str, Tensor]] = {}
        self.sums: dict[str, TensorStats] = {}
        self.labels = torch.empty(0)
        """Of the sampled weights."""

    def views(self, *, check: bool = False) -> Iterator[TensorView]:
        """This rank's tensors."""
        inputs = self._inputs
        models = [inputs.before, inputs.after, *inputs.further()]
        for name in shard(self._names):
            yield TensorView(inputs, name, self._pool).fetch(models, check=check)

    def raw_alone(self) -> ScoreHistogram | None:
        """The quick way, or None where it leaves too much doubt."""
        count = RadixCount(self._masks, self._pool)
        all_gather(lambda: count.add(self.views()))
        histogram = count.histogram()
        return None if histogram.finer() else histogram

    def survey(self, scores: Sequence[str], size: int, *, details: bool) -> None:
        """Take the sums, and the scores of about `size` weights."""
        total = sum(np.prod(self._inputs.before.shapes[name]) for name in self._names)

        def of_slab(view: TensorView) -> tuple[Any, ...]:
            sums = None
            if details or SCALED.keys() & scores:
                sums = tensor_stats(view, twin=bool(self._inputs.twin), details=details)
            piece = TensorChunk(view, _positions(view, size / total))
            ranks = self._ranks_for(view, scores)
            bases = {SCALED.get(score, score) for score in scores}
            sample = {base: _values(base, piece, ranks).cpu() for base in bases}
            ties = ranks[0].ties() if details else None
            return sums, view.labels(self._masks, piece.at).cpu(), sample, ties

        found = map_sharded(self._names, lambda _: list(map(of_slab, self.views(check=True))))
        for name, (sums, _, sample, ties) in zip(self._names, found, strict=True):
            self._sample[name] = {base: own.to(self._pool.device) for base, own in sample.items()}
            if sums:
                self.sums[name] = sums
            if details:
                self._ties[group_of(name)].append(ties)
        self.labels = torch.cat([labels for _, labels, _, _ in found]).to(self._pool.device)
        self._divisors = _divisors(self.sums)

    def sampled(self, score: str) -> Tensor:
        if score not in SCALED:
            return torch.cat([own[score] for own in self._sample.values()])
        return torch.cat(
            [own[SCALED[score]] / self._divisors[name][score] for name, own in self._sample.items()]
        )

    def histograms(self, scores: Sequence[str], *, details: bool) -> dict[Key, ScoreHistogram]:
        """After `survey`. With `details`, also each group's, and the tops are exact enough too."""
        tops = TOPS if details else ()
        stride = max(1, len(self.labels) // PILOT)
        cuts: dict[Key, Floats] = {
            score: quantile_edges(self.sampled(score)[::stride].cpu().numpy(), tops)
            for score in scores
        }
        for group, ties in self._ties.items():
            cuts[group] = np.concatenate([np.linspace(0, 1, BINS), *ties])
        settled: dict[Key, ScoreHistogram] = {}
        waiting = {key: ScoreHistogram(own, len(self._masks)) for key, own in cuts.items()}
        while waiting:
            for view in self.views():
                self._count(view, waiting)
            for histogram in waiting.values():
                histogram.merge_ranks()
            settled |= waiting
            finer = {
                key: each.finer(tops if key in scores else ()) for key, each in waiting.items()
            }
            waiting = {key: histogram for key, histogram in finer.items() if histogram}
        return settled

    def _ranks_for(self, view: TensorView, keys: Sequence[Key]) -> list[QuantileTable]:
        """Those of this run, and of the other fields' runs, as far as `keys` need them."""
        runs = [self._inputs.after, *self._inputs.other_fields]
        if "crossfield" not in keys:
            runs = runs[: "qtile" in keys or view.group in keys]
        found = []
        for number, run in enumerate(runs):
            if not (ranks := self._ranks.get((view.name, number))):
                ranks = quantiles(view, run)
                if ranks.nbytes <= self._room:
                    self._ranks[view.name, number] = ranks
                    self._room -= ranks.nbytes
            found.append(ranks)
        return found

    def _count(self, view: TensorView, histograms: dict[Key, ScoreHistogram]) -> None:
        ranks = self._ranks_for(view, list(histograms))
        # Ranks are counted as the sizes that they stand for.
        by_size = {
            key: ScoreHistogram(ranks[0].thresholds(histograms[key].cuts), len(self._masks))
            for key in ("qtile", view.group)
            if key in histograms
        }
        takers: dict[str, list[tuple[ScoreHistogram, float | None]]] = defaultdict(list)
        for key, histogram in (histograms | by_size).items():
            if key in by_size:
                takers["raw"].append((histogram, None))
            elif isinstance(key, str):
                divisor = self._divisors[view.name][key] if key in SCALED else None
                takers[SCALED.get(key, key)].append((histogram, divisor))
        if takers:
            self._pool.each(partial(self._count_chunk, view, ranks, takers), view.chunks())
        for key, histogram in by_size.items():
            histograms[key].absorb(histogram, ranks[0].of)

    def _count_chunk(
        self,
        view: TensorView,
        ranks: Sequence[QuantileTable],
        takers: dict[str, list[tuple[ScoreHistogram, float | None]]],
        chunk: slice,
    ) -> None:
        for label, chosen in _by_label(view.labels(self._masks, chunk)):
            table = [chosen.new_empty(len(chosen), dtype=torch.float64) for _ in takers]
            for start in range(0, len(chosen), view.block_size):
                block = slice(start, start + view.block_size)
                piece = TensorChunk(view, chunk, chosen[block])
                for row, base in zip(table, takers, strict=True):
                    row[block] = _values(base, piece, ranks)
            for row, histograms in zip(table, takers.values(), strict=True):
                values = ordered(row)
                for histogram, divisor in histograms:
                    histogram.add(values if divisor is None else values / divisor, label)


def _values(base: str, piece: TensorChunk, ranks: Sequence[QuantileTable]) -> Tensor:
    if base in FORMULAS:
        return FORMULAS[base](piece)
    others = piece.view.inputs.other_fields if base == "crossfield" else ()
    sizes = [piece.size, *(piece.change_to(run).abs_() for run in others)]
    each_run = [own.of(size.cpu().numpy()) for own, size in zip(ranks, sizes, strict=False)]
    return torch.from_numpy(np.minimum.reduce(each_run)).to(piece.size.device)


def _by_label(labels: Tensor) -> Iterator[tuple[int, Tensor]]:
    """Each label that occurs, and where."""
    on_cpu = labels.is_cpu
    for label in range(int(labels.max()) + 1):
        if on_cpu:  # where NumPy is the faster
            chosen = torch.from_numpy(np.flatnonzero(labels.numpy() == label))
        else:
            chosen = (labels == label).nonzero().squeeze(1)
        if len(chosen):
            yield label, chosen


def _positions(view: TensorView, share: float) -> Tensor:
    """A seeded sample of a tensor, with one weight from each of equal stretches."""
    count = min(view.size, max(1, round(share * view.size)))
    edges = np.arange(count + 1) * view.size // count
    random = np.random.default_rng(zlib.crc32(view.name.encode()))
    return torch.from_numpy(edges[:-1] + (random.random(count) * np.diff(edges)).astype(np.int64))


def _divisors(sums: dict[str, TensorStats]) -> dict[str, dict[str, float]]:
    """For each tensor, what each scaled score divides by."""
    groups: dict[tuple[Group, str], list[Moments]] = defaultdict(list)
    for name, own in sums.items():
        for what, moments in own.moments.items():
            groups[group_of(name), what].append(moments)
    spreads = {key: Moments.pooled(parts).sd for key, parts in groups.items()}
    divisors = {}
    for name, own in sums.items():
        figures = {"layernorm": spreads[group_of(name), "size"]}
        if "u" in own.moments:
            figures["compnorm"] = own.moments["u"].mean
            figures["contrastln"] = spreads[group_of(name), "contrast"]
        divisors[name] = {score: figure or EPSILON for score, figure in figures.items()}
    return divisors
