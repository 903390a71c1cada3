"""The p-values of permutation tests, rank tests and counts."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lacuna.common.iterables import group_by

SHUFFLES = 9_999

Array = np.ndarray[Any, Any]


def means_by_owner(values: Mapping[str, float], owners: Mapping[str, str]) -> Array:
    """Average the facts' values by owner, since only owners are independent of each other."""
    groups = group_by(values, owners.__getitem__).values()
    return np.array([np.mean([values[fact] for fact in facts]) for facts in groups])


def p_value(statistics: Array, observed: float | None = None) -> float:
    """Return the share of `statistics` that reach `observed`. The first is the true one."""
    return float(np.mean(statistics >= (statistics[0] if observed is None else observed) - 1e-9))


def at_least(hits: int, chances: Sequence[float]) -> float:
    """Return the binomial chance of so many hits. Unequal chances make them no likelier."""
    from scipy.special import bdtrc  # slow to import

    return float(bdtrc(hits - 1, len(chances), min(1, np.mean(chances)))) if hits else 1


def two_sample_p(first: Array, second: Array) -> float:
    """Test whether `first` tends to be larger, by Mann and Whitney's test."""
    from scipy.stats import mannwhitneyu  # slow to import

    if np.ptp([*first, *second]) == 0:
        return 1
    return float(mannwhitneyu(first, second, alternative="greater").pvalue)


def paired_p(differences: Array) -> float:
    """Test whether the differences tend to be positive, by Wilcoxon's signed-rank test."""
    from scipy.stats import wilcoxon  # slow to import

    return float(wilcoxon(differences, alternative="greater").pvalue) if differences.any() else 1
