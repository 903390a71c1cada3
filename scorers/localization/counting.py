"""The passes over the scored tensors that build a histogram for each score."""

import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lacuna.distributed.ranks import all_gather, map_sharded, shard
from lacuna.evaluation.auc import BINS, Floats, ScoreHistogram, quantile_edges, sort_values
from lacuna.scorers.localization.formulas import EPSILON, FORMULAS, SCALED
from lacuna.scorers.localization.inputs import Group, LocalizationInputs, group_of
from lacuna.scorers.localization.moments import Moments, TensorStats, tensor_stats
from lacuna.scorers.localization.quantiles import QuantileTable, quantiles
from lacuna.scorers.localization.radix import RadixCount
from lacuna.scorers.localization.tensor_view import TensorChunk, TensorView
from lacuna.scorers.localization.worker_pool import WorkerPool

TOPS = (0.001, 0.01, 0.05, 0.1)
PILOT = 1 << 18
"""The number of sampled weights from whose scores the bin edges are taken."""
_KEPT_BYTES = 1 << 28
"""The most memory for quantile tables that are kept from one pass to the next."""

Key = str | Group
"""A score's name, or a group whose own `qtile` is counted."""


class HistogramPasses:
    """Counts scores against masks that have both labels in each of the tensors `names`.

    The ranks divide the tensors among themselves, and each rank ends with the complete histograms.
    """

    def __init__(
        self, inputs: LocalizationInputs, names: Sequence[str], masks: list[str], pool: WorkerPool
    ) -> None:
        self._inputs, self._names, self._masks, self._pool = inputs, names, masks, pool
        self._tables: dict[tuple[str, int], QuantileTable] = {}
        self._room = _KEPT_BYTES
        self._divisors: dict[str, dict[str, float]] = {}
        self._ties: dict[Group, list[Floats]] = defaultdict(list)
        self._sample: dict[str, dict[str, Tensor]] = {}
        self.stats: dict[str, TensorStats] = {}
        self.labels = torch.empty(0)
        """The labels of the sampled weights."""

    def views(
        self, names: Sequence[str] | None = None, check: bool = False
    ) -> Iterator[TensorView]:
        """Yield a view of each of `names`, which are by default this rank's tensors."""
        models = [self._inputs.before, self._inputs.after, *self._inputs.optional_models()]
        for name in shard(self._names) if names is None else names:
            yield TensorView(self._inputs, name, self._pool).fetch(models, check=check)

    def raw_only(self) -> ScoreHistogram | None:
        """Count the raw score in one pass, or return None if that is too imprecise."""
        count = RadixCount(self._masks, self._pool)
        all_gather(lambda: count.add(self.views()))
        histogram = count.histogram()
        return None if histogram.refined() else histogram

    def sample_pass(self, scores: Sequence[str], size: int, *, details: bool) -> None:
        """Compute each tensor's statistics, and the scores of about `size` sampled weights."""
        total = sum(np.prod(self._inputs.before.shapes[name]) for name in self._names)

        def of_view(view: TensorView) -> tuple[Any, ...]:
            stats = None
            if details or SCALED.keys() & scores:
                stats = tensor_stats(view, twin=bool(self._inputs.twin), details=details)
            piece = TensorChunk(view, _positions(view, size / total))
            tables = self._quantile_tables(view, scores)
            bases = {SCALED.get(score, score) for score in scores}
            sample = {base: _values(base, piece, tables).cpu() for base in bases}
            ties = tables[0].ties() if details else None
            return stats, view.labels(self._masks, piece.at).cpu(), sample, ties

        results = map_sharded(self._names, lambda names: [*map(of_view, self.views(names, True))])
        for name, (stats, _, sample, ties) in zip(self._names, results, strict=True):
            self._sample[name] = {base: v.to(self._pool.device) for base, v in sample.items()}
            if stats:
                self.stats[name] = stats
            if details:
                self._ties[group_of(name)].append(ties)
        self.labels = torch.cat([labels for _, labels, _, _ in results]).to(self._pool.device)
        self._divisors = _divisors(self.stats)

    def sampled(self, score: str) -> Tensor:
        if score not in SCALED:
            return torch.cat([sample[score] for sample in self._sample.values()])
        samples = self._sample.items()
        return torch.cat([s[SCALED[score]] / self._divisors[name][score] for name, s in samples])

    def histograms(self, scores: Sequence[str], *, details: bool) -> dict[Key, ScoreHistogram]:
        """Count the scores after `sample_pass`. `details` adds the groups and precision at k."""
        tops = TOPS if details else ()
        stride = max(1, len(self.labels) // PILOT)
        edges: dict[Key, Floats] = {
            score: quantile_edges(self.sampled(score)[::stride].cpu().numpy(), tops)
            for score in scores
        }
        for group, ties in self._ties.items():
            edges[group] = np.concatenate([np.linspace(0, 1, BINS), *ties])
        settled: dict[Key, ScoreHistogram] = {}
        waiting = {key: ScoreHistogram(edges[key], len(self._masks)) for key in edges}
        while waiting:
            for view in self.views():
                self._count(view, waiting)
            for histogram in waiting.values():
                histogram.merge_ranks()
            settled |= waiting
            refined = {key: waiting[key].refined(tops if key in scores else ()) for key in waiting}
            waiting = {key: histogram for key, histogram in refined.items() if histogram}
        return settled

    def _quantile_tables(self, view: TensorView, keys: Sequence[Key]) -> list[QuantileTable]:
        """Return the tables of this run and the other fields' runs, as far as `keys` need them."""
        runs = [self._inputs.after, *self._inputs.other_fields]
        if "crossfield" not in keys:
            runs = runs[: "qtile" in keys or view.group in keys]
        tables = []
        for number, run in enumerate(runs):
            if not (table := self._tables.get((view.name, number))):
                table = quantiles(view, run)
                if table.nbytes <= self._room:
                    self._tables[view.name, number] = table
                    self._room -= table.nbytes
            tables.append(table)
        return tables

    def _count(self, view: TensorView, histograms: dict[Key, ScoreHistogram]) -> None:
        tables = self._quantile_tables(view, list(histograms))
        # Quantiles are counted as the change sizes that they correspond to.
        by_size = {
            key: ScoreHistogram(tables[0].thresholds(histograms[key].edges), len(self._masks))
            for key in ("qtile", view.group)
            if key in histograms
        }
        targets: dict[str, list[tuple[ScoreHistogram, float | None]]] = defaultdict(list)
        for key, histogram in (histograms | by_size).items():
            if key in by_size:
                targets["raw"].append((histogram, None))
            elif isinstance(key, str):
                divisor = self._divisors[view.name][key] if key in SCALED else None
                targets[SCALED.get(key, key)].append((histogram, divisor))
        if targets:
            self._pool.run(partial(self._count_chunk, view, tables, targets), view.chunks())
        for key, histogram in by_size.items():
            histograms[key].add_converted(histogram, tables[0].of)

    def _count_chunk(
        self,
        view: TensorView,
        tables: Sequence[QuantileTable],
        targets: dict[str, list[tuple[ScoreHistogram, float | None]]],
        chunk: slice,
    ) -> None:
        for label, chosen in _by_label(view.labels(self._masks, chunk)):
            table = [chosen.new_empty(len(chosen), dtype=torch.float64) for _ in targets]
            for start in range(0, len(chosen), view.block_size):
                block = slice(start, start + view.block_size)
                piece = TensorChunk(view, chunk, chosen[block])
                for row, base in zip(table, targets, strict=True):
                    row[block] = _values(base, piece, tables)
            for row, histograms in zip(table, targets.values(), strict=True):
                values = sort_values(row)
                for histogram, divisor in histograms:
                    histogram.add(values if divisor is None else values / divisor, label)


def _values(base: str, piece: TensorChunk, tables: Sequence[QuantileTable]) -> Tensor:
    if base in FORMULAS:
        return FORMULAS[base](piece)
    others = piece.view.inputs.other_fields if base == "crossfield" else ()
    sizes = [piece.size, *(piece.change_to(run).abs_() for run in others)]
    each_run = [table.of(size.cpu().numpy()) for table, size in zip(tables, sizes, strict=False)]
    return torch.from_numpy(np.minimum.reduce(each_run)).to(piece.size.device)


def _by_label(labels: Tensor) -> Iterator[tuple[int, Tensor]]:
    """Yield each label that occurs, with its positions."""
    on_cpu = labels.is_cpu
    for label in range(int(labels.max()) + 1):
        if on_cpu:  # NumPy is faster here
            chosen = torch.from_numpy(np.flatnonzero(labels.numpy() == label))
        else:
            chosen = (labels == label).nonzero().squeeze(1)
        if len(chosen):
            yield label, chosen


def _positions(view: TensorView, share: float) -> Tensor:
    """Return a seeded, stratified sample of a tensor's positions."""
    count = min(view.size, max(1, round(share * view.size)))
    edges = np.arange(count + 1) * view.size // count
    random = np.random.default_rng(zlib.crc32(view.name.encode()))
    return torch.from_numpy(edges[:-1] + (random.random(count) * np.diff(edges)).astype(np.int64))


def _divisors(stats: dict[str, TensorStats]) -> dict[str, dict[str, float]]:
    """Return, for each tensor, the divisor of each scaled score."""
    groups: dict[tuple[Group, str], list[Moments]] = defaultdict(list)
    for name, tensor in stats.items():
        for what, moments in tensor.moments.items():
            groups[group_of(name), what].append(moments)
    spreads = {key: Moments.pooled(parts).sd for key, parts in groups.items()}
    divisors = {}
    for name, tensor in stats.items():
        values = {"layernorm": spreads[group_of(name), "size"]}
        if "u" in tensor.moments:
            values["compnorm"] = tensor.moments["u"].mean
            values["contrastln"] = spreads[group_of(name), "contrast"]
        divisors[name] = {score: value or EPSILON for score, value in values.items()}
    return divisors
