"""The difference between two methods that ran on the same people with the same seeds."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import optimize, stats

_LEAST_P = 1e-12


@dataclass(frozen=True)
class Difference:
    mean: float
    variances: list[tuple[float, int]]
    """The parts of the mean's variance, each with its degrees of freedom."""
    people: int
    """The number of people whose outcomes are counts, or else 1."""

    def margin(self, level: float) -> float:
        """Return the half-width of the interval that misses the truth with probability `level`.

        Each part gets its own t quantile (Banerjee, 1961). One quantile at Satterthwaite's degrees
        of freedom is too narrow with few seeds.
        """
        squares = (part * stats.t.isf(level / 2, freedom) ** 2 for part, freedom in self.variances)
        # If all n people agree, 3 / n of others may still differ at 5% (the rule of three).
        unseen = -math.log(level) / self.people if self.people > 1 else 0
        return max(math.sqrt(sum(squares)), unseen)

    def interval(self, level: float) -> tuple[float, float]:
        return self.mean - self.margin(level), self.mean + self.margin(level)

    @property
    def p(self) -> float:
        """The level at which the interval just reaches 0."""

        def excess(log_level: float) -> float:
            return self.margin(math.exp(log_level)) - abs(self.mean)

        if excess(0) >= 0:
            return 1.0
        lowest = math.log(_LEAST_P)
        return _LEAST_P if excess(lowest) <= 0 else math.exp(optimize.brentq(excess, lowest, 0))


def linearised(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """Turn each seed's sum(part) / sum(whole) into a plain mean over people, to first order."""
    rate = part.sum(1, keepdims=True) / whole.sum(1, keepdims=True)
    return rate + (part - rate * whole) / whole.mean(1, keepdims=True)


def paired_difference(differences: np.ndarray, *, counts: bool = True) -> Difference | None:
    """Estimate the mean of a [seeds, people] table, with both seeds and people taken as samples.

    The variance comes from the mean squares of a two-way analysis of variance. A table of one row
    or one column gets a paired t-test, and a single cell gets None. `counts` says that each person
    either counts or does not, so that people who all agree say little about others.
    """
    (seeds, people), cells = differences.shape, differences.size
    if cells < 2:
        return None
    mean, by_seed, by_person = differences.mean(), differences.mean(1), differences.mean(0)
    counted = people if counts else 1
    if seeds == 1 or people == 1:
        return Difference(mean, [(differences.var(ddof=1) / cells, cells - 1)], counted)
    residuals = differences - by_seed[:, None] - by_person + mean
    of_both = np.square(residuals).sum() / ((seeds - 1) * (people - 1))
    of_people = max(0, seeds * by_person.var(ddof=1) - of_both)
    # Rates are multiples of 1 / people, so seeds that differ by person can tie by chance.
    of_seeds = max(people * by_seed.var(ddof=1), min(of_both, 1 / (12 * people)))
    variances = [(of_seeds / cells, seeds - 1), (of_people / cells, people - 1)]
    return Difference(mean, variances, counted)
