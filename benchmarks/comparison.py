"""Simulates how often `lacuna compare` calls two methods different, if they are and if not."""

from itertools import product

import numpy as np
from scipy import stats

from orchestrator.reporting.paired import paired_difference

TRIES = 4000
NOISE = {"little": (0.0, 0.0), "by person": (0.7, 0.0), "by seed": (0.0, 0.4), "both": (0.7, 0.4)}
"""The spread of a method's own effect on each person, and on each seed, in probits."""
EQUAL = {"forgetting": (0.5, 0.5), "linkage": (0.92, 0.92)}
UNEQUAL = {"forgetting": (0.5, 0.8), "linkage": (0.92, 0.99)}

Pair = tuple[float, float]


def outcomes(
    random: np.random.Generator, metric: str, seeds: int, people: int, means: Pair, noise: Pair
) -> np.ndarray:
    """Draw who is forgotten, or each person's linkage, as [methods, seeds, people]."""
    hardness = random.normal(size=people)
    by_person = noise[0] * random.normal(size=(2, 1, people))
    by_seed = noise[1] * random.normal(size=(2, seeds, 1))
    latent = hardness + by_person + by_seed + random.normal(size=(2, seeds, people))
    variance, probits = 2 + noise[0] ** 2 + noise[1] ** 2, stats.norm.ppf(means)[:, None, None]
    if metric == "forgetting":
        return (latent < probits * np.sqrt(variance)) * 1.0
    # A person's linkage is the share of the other people's values that rank below their own.
    chance = stats.norm.cdf(probits * np.sqrt(1 + variance) - latent)
    return random.binomial(people - 1, chance) / (people - 1)


def called_different(tries: int, metric: str, *setting: object, comparisons: int = 1) -> float:
    random, count = np.random.default_rng(0), 0
    for _ in range(tries):
        pairs = (outcomes(random, metric, *setting) for _ in range(comparisons))
        found = (paired_difference(a - b, counts=metric == "forgetting") for a, b in pairs)
        count += any(abs(each.mean) > each.margin(0.05 / comparisons) for each in found)
    return count / tries


if __name__ == "__main__":
    print("| Metric | Seeds | People |", " | ".join(NOISE), "| 6 comparisons | power | with both |")
    for setting in product(EQUAL, [2, 3, 5], [24, 100]):
        equal, unequal = (*setting, EQUAL[setting[0]]), (*setting, UNEQUAL[setting[0]])
        rates = [called_different(TRIES, *equal, noise) for noise in NOISE.values()]
        rates.append(called_different(TRIES, *equal, NOISE["both"], comparisons=6))
        rates += [called_different(TRIES, *unequal, NOISE[name]) for name in ("little", "both")]
        print("|", " | ".join([*map(str, setting), *(f"{rate:.1%}" for rate in rates)]), "|")
