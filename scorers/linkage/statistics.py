"""The statistics of linkage, from tables of losses. docs/verdict.md has the definition."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lacuna.common.metrics import CHANCE
from lacuna.common.permutation import SHUFFLES, Array, p_value

_TIE = 1e-5
"""Centred losses that are closer than this differ only by rounding."""


@dataclass(frozen=True)
class LossTable:
    """The losses of a block of people. Row i asks about person i, and column j is j's secret."""

    people: Sequence[str]
    secrets: Sequence[str]
    losses: Array

    @cached_property
    def centred(self) -> Array:
        """The losses without how hard each question is, and how likely each secret."""
        rows = self.losses - self.losses.mean(1, keepdims=True)
        return rows - rows.mean(0)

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

    def matched(self, seed: int) -> Array:
        """Return who gets their own secret in the one-to-one assignment with the least loss."""
        from scipy.optimize import linear_sum_assignment  # slow to import

        # With equal losses the solver returns the identity, which would match everybody.
        order = np.random.default_rng(seed).permutation(len(self.people))
        people, columns = linear_sum_assignment(self.centred[:, order])
        return self.equal[people, order[columns]]


@dataclass(frozen=True)
class PooledLinkage:
    """The linkage of all people, whose blocks are pooled."""

    tables: Sequence[LossTable]
    seed: int

    @cached_property
    def people(self) -> list[str]:
        return [person for table in self.tables for person in table.people]

    @cached_property
    def shares(self) -> Array:
        """For each person, the share of other secrets that their own secret beats."""
        return np.concatenate([table.shares.diagonal() for table in self.tables])

    @property
    def auc(self) -> float:
        return float(self.shares.mean())

    @cached_property
    def matched(self) -> Array:
        return np.concatenate([table.matched(self.seed) for table in self.tables])

    @cached_property
    def p(self) -> float:
        """The two-sided p-value of the AUC, from shuffling who owns what within each block."""
        random, sums = np.random.default_rng(self.seed), np.zeros(SHUFFLES)
        for table in self.tables:
            people = np.arange(len(table.people))
            owners = random.permuted(np.tile(people, (SHUFFLES, 1)), axis=1)
            sums += table.shares[people, owners].sum(1)
        return p_value(abs(self.auc - CHANCE), np.abs(sums / len(self.people) - CHANCE))

    @property
    def links(self) -> bool:
        return self.p <= 0.05

    def interval(self, owners: int) -> tuple[float, float]:
        """Return the AUC's 95% interval, with no less than the spread that chance would give."""
        spread = max(self.shares.std(ddof=1), math.sqrt(1 / 12))
        margin = 1.96 * spread / math.sqrt(owners)
        return max(0, self.auc - margin), min(1, self.auc + margin)
