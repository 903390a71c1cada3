"""Seeded permutation tests."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lacuna.common.iterables import group_by

SHUFFLES = 9_999

Array = np.ndarray[Any, Any]


def means_by_owner(values: Mapping[str, float], owners: Mapping[str, str]) -> Array:
    """Average the facts' values by owner, since only owners are independent of each other."""
    groups = group_by(values, owners.__getitem__).values()
    return np.array([np.mean([values[fact] for fact in facts]) for facts in groups])


def p_value(observed: float, shuffled: Array) -> float:
    """Return (1 + the shuffles that are at least as large) / (1 + all shuffles)."""
    return float(1 + (shuffled >= observed - 1e-9).sum()) / (1 + len(shuffled))


def two_sample_p(first: Array, second: Array, seed: int) -> float:
    """Test whether `first` has the larger mean, by dealing all values to the two groups anew."""
    pooled, random = np.concatenate([first, second]), np.random.default_rng(seed)
    sums = [random.choice(pooled, len(first), replace=False).sum() for _ in range(SHUFFLES)]
    return p_value(first.sum(), np.array(sums))


def paired_p(differences: Array, seed: int) -> float:
    """Test whether the differences are positive on average, by flipping their signs."""
    random = np.random.default_rng(seed)
    sums = [differences @ np.sign(random.random(len(differences)) - 0.5) for _ in range(SHUFFLES)]
    return p_value(differences.sum(), np.array(sums))
