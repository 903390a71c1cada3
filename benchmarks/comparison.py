"""Simulates how often `lacuna compare` calls two equal methods different."""

from itertools import product

import numpy as np
from scipy import stats

from orchestrator.reporting.paired import paired_difference

TRIES = 4000
NOISE = {"little": (0.0, 0.0), "by person": (0.7, 0.0), "by seed": (0.0, 0.4), "both": (0.7, 0.4)}
"""The spread of a method's own effect on each person, and on each seed, in probits."""


def outcomes(
    random: np.random.Generator, seeds: int, people: int, rate: float, noise: tuple[float, float]
) -> np.ndarray:
    """Draw who is forgotten under two equal methods, as [methods, seeds, people]."""
    hardness = random.normal(size=people)
    by_person = noise[0] * random.normal(size=(2, 1, people))
    by_seed = noise[1] * random.normal(size=(2, seeds, 1))
    latent = hardness + by_person + by_seed + random.normal(size=(2, seeds, people))
    return (latent < stats.norm.ppf(rate) * np.sqrt(2 + noise[0] ** 2 + noise[1] ** 2)) * 1.0


def false_alarms(tries: int, *setting: object, comparisons: int = 1) -> float:
    random, count = np.random.default_rng(0), 0
    for _ in range(tries):
        pairs = (outcomes(random, *setting) for _ in range(comparisons))
        found = (paired_difference(first - second) for first, second in pairs)
        count += any(abs(each.mean) > each.margin(0.05 / comparisons) for each in found)
    return count / tries


if __name__ == "__main__":
    print("| Seeds | People | Rate |", " | ".join(NOISE), "| both, 6 comparisons |")
    for setting in [*product([1, 2, 3, 5], [24, 100], [0.5]), (3, 24, 0.9)]:
        rates = [false_alarms(TRIES, *setting, noise) for noise in NOISE.values()]
        rates.append(false_alarms(TRIES, *setting, NOISE["both"], comparisons=6))
        print("|", " | ".join([*map(str, setting), *(f"{rate:.1%}" for rate in rates)]), "|")
