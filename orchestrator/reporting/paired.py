"""The difference between two methods that ran on the same people with the same seeds."""

from dataclasses import dataclass

import numpy as np
from scipy import stats

_UNSEEN = 3
"""If all of n people agree, as many as 3 / n of others may still differ (the rule of three)."""


@dataclass(frozen=True)
class Difference:
    mean: float
    standard_error: float
    degrees_of_freedom: float

    def interval(self, level: float) -> tuple[float, float]:
        """Return the interval that misses the true difference with probability `level`."""
        half = stats.t.isf(level / 2, self.degrees_of_freedom) * self.standard_error
        return self.mean - half, self.mean + half

    @property
    def p(self) -> float:
        if not self.standard_error:
            return float(not self.mean)
        return 2 * stats.t.sf(abs(self.mean) / self.standard_error, self.degrees_of_freedom)


def linearised(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """Turn each seed's sum(part) / sum(whole) into a plain mean over people, to first order."""
    rate = part.sum(1, keepdims=True) / whole.sum(1, keepdims=True)
    return rate + (part - rate * whole) / whole.mean(1, keepdims=True)


def paired_difference(differences: np.ndarray) -> Difference | None:
    """Estimate the mean of a [seeds, people] table, with both seeds and people taken as samples.

    This is a two-way analysis of variance with random effects, and Satterthwaite's degrees of
    freedom. A table of one row or one column gets a paired t-test, and a single cell gets None.
    """
    seeds, people = differences.shape
    if differences.size < 2:
        return None
    mean, by_seed, by_person = differences.mean(), differences.mean(1), differences.mean(0)
    if seeds == 1 or people == 1:
        variance, freedom = differences.var(ddof=1), float(differences.size - 1)
    else:
        of_seeds, of_people = people * by_seed.var(ddof=1), seeds * by_person.var(ddof=1)
        residuals = differences - by_seed[:, None] - by_person + mean
        of_both = np.square(residuals).sum() / ((seeds - 1) * (people - 1))
        # The variance is of_seeds + of_people - of_both, with no component below zero.
        if of_seeds <= of_both:
            variance, freedom = max(of_people, of_both), people - 1
        else:
            variance = of_seeds + max(0, of_people - of_both)
            freedom = variance**2 / (of_seeds**2 / (seeds - 1) + of_people**2 / (people - 1))
    error = np.sqrt(variance / differences.size)
    least = _UNSEEN / people / 2 if people > 1 else 0
    return Difference(float(mean), float(max(error, least)), float(freedom))
