"""The statistics of linkage, from tables of losses. See docs/reference/protocol.md."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from lacuna.common.permutation import SHUFFLES, Array, p_value

STATISTICS = ("rank", "standardised", "first-token")
_TIE = 1e-5
"""Centred losses that are closer than this differ only by rounding."""


@dataclass(frozen=True)
class LossTable:
    """The losses of a block of people. Row i asks about person i, and column j is j's secret."""

    people: Sequence[str]
    secrets: Sequence[str]
    losses: Array
    first_tokens: Array | None = None
    """The losses of the first token in which the secrets differ."""

    @cached_property
    def centred(self) -> Array:
        """The losses without how hard each question is, and how likely each secret."""
        return _centred(self.losses)

    @property
    def z_scores(self) -> Array:
        """The centred losses in standard deviations of the whole table."""
        spread = self.centred.std()
        return self.centred / (np.inf if spread < _TIE else spread)

    @cached_property
    def equal(self) -> Array:
        """Whether people i and j have the same secret."""
        folded = np.array([secret.casefold() for secret in self.secrets])
        return folded[:, None] == folded

    @cached_property
    def shares(self) -> Array:
        """The share of its rivals in row i that secret j beats. An equal secret is no rival."""
        lead = self.centred[:, None, :] - self.centred[:, :, None]
        wins = np.where(np.abs(lead) < _TIE, 0.5, lead > 0)
        return (wins * ~self.equal).sum(-1) / (~self.equal).sum(-1)

    @property
    def own_shares(self) -> Array:
        return self.shares.diagonal()

    @property
    def exposures(self) -> Array:
        """Each person's exposure in bits, with the other people's secrets as the look-alikes."""
        return exposure(self.own_shares, (~self.equal).sum(-1))

    def matched(self, seed: int) -> Array:
        """Return who gets their own secret in the one-to-one assignment with the least loss."""
        from scipy.optimize import linear_sum_assignment  # slow to import

        # With equal losses the solver returns the identity, which would match everybody.
        order = np.random.default_rng(seed).permutation(len(self.people))
        people, columns = linear_sum_assignment(self.centred[:, order])
        return self.equal[people, order[columns]]

    def statistics(self) -> list[Array]:
        """Return what each cell adds to the rank, standardised and first-token statistics."""
        first = self.losses if self.first_tokens is None else self.first_tokens
        return [self.shares, -_standardised(self.losses), -_standardised(first)]

    def assignments(self, seed: int) -> Array:
        """Return each person's column: in truth, and then in each shuffle."""
        return _shuffles(tuple(self.people), seed)


@dataclass(frozen=True)
class LookAlikeTable:
    """The losses of each person's secret among its look-alikes, as [person, look-alike]."""

    people: Sequence[str]
    own: Array
    """The column of each person's true secret."""
    losses: Array

    @cached_property
    def own_shares(self) -> Array:
        """The share of its look-alikes that each secret beats."""
        lead = self.losses - self.losses[np.arange(len(self.own)), self.own, None]
        return (np.where(np.abs(lead) < _TIE, 0.5, lead > 0).sum(1) - 0.5) / (lead.shape[1] - 1)

    @property
    def exposures(self) -> Array:
        return exposure(self.own_shares, self.losses.shape[1] - 1)

    def matched(self, _seed: int) -> Array:
        return self.own_shares == 1

    def among_people(self) -> LossTable:
        """Keep only the people's own endings, so that an ending which is popular gains nothing."""
        return LossTable(self.people, list(map(str, self.own)), self.losses[:, self.own])

    def statistics(self) -> list[Array]:
        """Return each look-alike's standardised log-odds against all the others together."""
        rivals = np.where(np.eye(self.losses.shape[1]), -np.inf, -self.losses[:, None])
        odds = -self.losses - np.logaddexp.reduce(rivals, -1)
        rows = odds - odds.mean(1, keepdims=True)
        return [rows / np.maximum(rows.std(1, keepdims=True), _TIE)] * len(STATISTICS)

    def assignments(self, seed: int) -> Array:
        """Return each person's column: in truth, and then at random."""
        size = SHUFFLES, len(self.people)
        drawn = _generator(self.people, seed).integers(self.losses.shape[1], size=size)
        return np.vstack([self.own, drawn])


Table = LossTable | LookAlikeTable


def exposure(share: Array, rivals: Array | int) -> Array:
    """Return log2(K + 1) - log2(rank) for a secret that beats `share` of K (arXiv 1802.08232)."""
    return np.log2(rivals + 1) - np.log2(1 + (1 - share) * rivals)


def _centred(losses: Array) -> Array:
    rows = losses - losses.mean(1, keepdims=True)
    return rows - rows.mean(0)


def _standardised(losses: Array) -> Array:
    """Scale the centred columns and rows to one spread, so that no outlier drowns the others."""
    table = _centred(losses)
    for axis in (0, 1) * 3:
        spread = table.std(axis, keepdims=True)
        table = _centred(table / np.where(spread < _TIE, np.inf, spread))
    return table


def _generator(people: Sequence[str], seed: int) -> np.random.Generator:
    """Return the same random numbers for every table of the same people."""
    return np.random.default_rng([seed, zlib.crc32("\n".join(people).encode())])


@lru_cache(maxsize=16)
def _shuffles(people: tuple[str, ...], seed: int) -> Array:
    truth = np.arange(len(people), dtype=np.uint8)
    shuffled = _generator(people, seed).permuted(np.tile(truth, (SHUFFLES, 1)), axis=1)
    return np.vstack([truth, shuffled])


@dataclass(frozen=True)
class PooledLinkage:
    """The linkage of all people, whose blocks are pooled."""

    tables: Sequence[Table]
    seed: int

    @cached_property
    def people(self) -> list[str]:
        return [person for table in self.tables for person in table.people]

    @cached_property
    def shares(self) -> Array:
        """For each person, the share of other secrets that their own secret beats."""
        return np.concatenate([table.own_shares for table in self.tables])

    @property
    def exposures(self) -> Array:
        return np.concatenate([table.exposures for table in self.tables])

    @property
    def auc(self) -> float:
        return float(self.shares.mean())

    @cached_property
    def matched(self) -> Array:
        return np.concatenate([table.matched(self.seed) for table in self.tables])

    @cached_property
    def z_scores(self) -> Array:
        """Each statistic in standard deviations from chance, as [statistic, truth and shuffles]."""
        sums = np.zeros((len(STATISTICS), 1 + SHUFFLES))
        for table in self.tables:
            rows, columns = np.arange(len(table.people)), table.assignments(self.seed)
            sums += [each[rows, columns].sum(1) - each.mean(1).sum() for each in table.statistics()]
        spread = sums.std(1, keepdims=True)
        return sums / np.where(spread < _TIE, np.inf, spread)

    @property
    def z(self) -> Array:
        """The largest of the statistics' sizes: for the true owners, and then for each shuffle."""
        return np.abs(self.z_scores).max(0)

    @property
    def strongest(self) -> tuple[str, float]:
        """The name and the z of the statistic that is furthest from chance."""
        return max(
            zip(STATISTICS, self.z_scores[:, 0].tolist(), strict=True), key=lambda s: abs(s[1])
        )

    @property
    def p(self) -> float:
        """The two-sided p-value of the AUC, from shuffling who owns what within each block."""
        return p_value(np.abs(self.z_scores[0]))
