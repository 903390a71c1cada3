"""The passes over the scored tensors, which end in a tally for each score."""

import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lacuna.distributed.ranks import divided, gathered, own_share
from lacuna.evaluation.auc import BINS, Floats, Tally, cuts_from, ordered
from scorers.localization.formulas import EPSILON, FORMULAS, SCALED
from scorers.localization.inputs import Evidence, Group, group_of
from scorers.localization.moments import Moments, Sums, sums_of
from scorers.localization.quantiles import Quantiles, quantiles
from scorers.localization.radix import RadixCount
from scorers.localization.tensor_view import Crew, Piece, Slab

TOPS = (0.001, 0.01, 0.05, 0.1)
PILOT = 1 << 18
"""The weights from whose scores the bins are cut."""
_KEPT_BYTES = 1 << 28
"""Ranks are kept from one pass to the next while they take no more than this."""

Key = str | Group
"""A score, or a group's own `qtile`."""


class Counting:
    """Tallies scores against masks that all have both labels in each of the tensors `names`.

    The ranks divide the tensors among themselves, and each ends with the tallies of all.
    """

    def __init__(
        self, evidence: Evidence, names: Sequence[str], masks: Sequence[str], crew: Crew
    ) -> None:
        self._evidence, self._names, self._masks, self._crew = evidence, names, masks, crew
        self._ranks: dict[tuple[str, int], Quantiles] = {}
        self._room = _KEPT_BYTES
        self._divisors: dict[str, dict[str, float]] = {}
        self._ties: dict[Group, list[Floats]] = defaultdict(list)
        self._sample: dict[str, dict[str, Tensor]] = {}
        self.sums: dict[str, Sums] = {}
        self.labels = torch.empty(0)
        """Of the sampled weights."""

    def slabs(self, *, check: bool = False) -> Iterator[Slab]:
        """This rank's tensors."""
        evidence = self._evidence
        models = [evidence.before, evidence.after, *evidence.further()]
        for name in own_share(self._names):
            yield Slab(evidence, name, self._crew).fetch(models, check=check)

    def raw_alone(self) -> Tally | None:
        """The quick way, or None where it leaves too much doubt."""
        count = RadixCount(self._masks, self._crew)
        gathered(lambda: count.add(self.slabs()))
        tally = count.tally()
        return None if tally.finer() else tally

    def survey(self, scores: Sequence[str], size: int, *, details: bool) -> None:
        """Take the sums, and the scores of about `size` weights."""
        total = sum(np.prod(self._evidence.before.shapes[name]) for name in self._names)

        def of_slab(slab: Slab) -> tuple[Any, ...]:
            sums = None
            if details or SCALED.keys() & scores:
                sums = sums_of(slab, twin=bool(self._evidence.twin), details=details)
            piece = Piece(slab, _positions(slab, size / total))
            ranks = self._ranks_for(slab, scores)
            bases = {SCALED.get(score, score) for score in scores}
            sample = {base: _values(base, piece, ranks).cpu() for base in bases}
            ties = ranks[0].ties() if details else None
            return sums, slab.labels(self._masks, piece.at).cpu(), sample, ties

        found = divided(self._names, lambda _: list(map(of_slab, self.slabs(check=True))))
        for name, (sums, _, sample, ties) in zip(self._names, found, strict=True):
            self._sample[name] = {base: own.to(self._crew.device) for base, own in sample.items()}
            if sums:
                self.sums[name] = sums
            if details:
                self._ties[group_of(name)].append(ties)
        self.labels = torch.cat([labels for _, labels, _, _ in found]).to(self._crew.device)
        self._divisors = _divisors(self.sums)

    def sampled(self, score: str) -> Tensor:
        if score not in SCALED:
            return torch.cat([own[score] for own in self._sample.values()])
        return torch.cat(
            [own[SCALED[score]] / self._divisors[name][score] for name, own in self._sample.items()]
        )

    def tallies(self, scores: Sequence[str], *, details: bool) -> dict[Key, Tally]:
        """After `survey`. With `details`, also each group's, and the tops are exact enough too."""
        tops = TOPS if details else ()
        stride = max(1, len(self.labels) // PILOT)
        cuts: dict[Key, Floats] = {
            score: cuts_from(self.sampled(score)[::stride].cpu().numpy(), tops) for score in scores
        }
        for group, ties in self._ties.items():
            cuts[group] = np.concatenate([np.linspace(0, 1, BINS), *ties])
        settled: dict[Key, Tally] = {}
        waiting = {key: Tally(own, len(self._masks)) for key, own in cuts.items()}
        while waiting:
            for slab in self.slabs():
                self._count(slab, waiting)
            for tally in waiting.values():
                tally.merge_ranks()
            settled |= waiting
            finer = {
                key: each.finer(tops if key in scores else ()) for key, each in waiting.items()
            }
            waiting = {key: tally for key, tally in finer.items() if tally}
        return settled

    def _ranks_for(self, slab: Slab, keys: Sequence[Key]) -> list[Quantiles]:
        """Those of this run, and of the other fields' runs, as far as `keys` need them."""
        runs = [self._evidence.after, *self._evidence.other_fields]
        if "crossfield" not in keys:
            runs = runs[: "qtile" in keys or slab.group in keys]
        found = []
        for number, run in enumerate(runs):
            if not (ranks := self._ranks.get((slab.name, number))):
                ranks = quantiles(slab, run)
                if ranks.nbytes <= self._room:
                    self._ranks[slab.name, number] = ranks
                    self._room -= ranks.nbytes
            found.append(ranks)
        return found

    def _count(self, slab: Slab, tallies: dict[Key, Tally]) -> None:
        ranks = self._ranks_for(slab, list(tallies))
        # Ranks are counted as the sizes that they stand for.
        by_size = {
            key: Tally(ranks[0].thresholds(tallies[key].cuts), len(self._masks))
            for key in ("qtile", slab.group)
            if key in tallies
        }
        takers: dict[str, list[tuple[Tally, float | None]]] = defaultdict(list)
        for key, tally in (tallies | by_size).items():
            if key in by_size:
                takers["raw"].append((tally, None))
            elif isinstance(key, str):
                divisor = self._divisors[slab.name][key] if key in SCALED else None
                takers[SCALED.get(key, key)].append((tally, divisor))
        if takers:
            self._crew.each(partial(self._count_chunk, slab, ranks, takers), slab.chunks())
        for key, tally in by_size.items():
            tallies[key].absorb(tally, ranks[0].of)

    def _count_chunk(
        self,
        slab: Slab,
        ranks: Sequence[Quantiles],
        takers: dict[str, list[tuple[Tally, float | None]]],
        chunk: slice,
    ) -> None:
        for label, chosen in _by_label(slab.labels(self._masks, chunk)):
            table = [chosen.new_empty(len(chosen), dtype=torch.float64) for _ in takers]
            for start in range(0, len(chosen), slab.block_size):
                block = slice(start, start + slab.block_size)
                piece = Piece(slab, chunk, chosen[block])
                for row, base in zip(table, takers, strict=True):
                    row[block] = _values(base, piece, ranks)
            for row, tallies in zip(table, takers.values(), strict=True):
                values = ordered(row)
                for tally, divisor in tallies:
                    tally.add(values if divisor is None else values / divisor, label)


def _values(base: str, piece: Piece, ranks: Sequence[Quantiles]) -> Tensor:
    if base in FORMULAS:
        return FORMULAS[base](piece)
    others = piece.slab.evidence.other_fields if base == "crossfield" else ()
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


def _positions(slab: Slab, share: float) -> Tensor:
    """A seeded sample of a tensor, with one weight from each of equal stretches."""
    count = min(slab.size, max(1, round(share * slab.size)))
    edges = np.arange(count + 1) * slab.size // count
    random = np.random.default_rng(zlib.crc32(slab.name.encode()))
    return torch.from_numpy(edges[:-1] + (random.random(count) * np.diff(edges)).astype(np.int64))


def _divisors(sums: dict[str, Sums]) -> dict[str, dict[str, float]]:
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
