"""How large a linkage a test that found nothing could have missed.

A method hides a person, and not each value by itself. So all of an owner's facts are one
observation, and the owners are taken to differ at least as much as one random rank would. Facts
that the untouched model does not show are left out, since they only pull the mean towards chance.
"""

import math
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from lacuna.auditing.hypothesis_tests.comparison import Comparison
from lacuna.common.iterables import group_by
from lacuna.common.metrics import CHANCE
from lacuna.common.permutation import Array, means_by_owner
from lacuna.scorers.linkage.statistics import PooledLinkage

_Z = 1.96
_RANK_VARIANCE = 1 / 12


class Interval(NamedTuple):
    """The 95% interval of a linkage, beside the linkage of a model that knows nobody."""

    auc: float
    radius: float
    owners: int
    null: float = CHANCE
    baseline: str = ""

    @property
    def reach(self) -> float:
        """The distance from the null to the further end."""
        return abs(self.auc - self.null) + self.radius

    def as_bound(self) -> dict[str, Any]:
        """Return the fields of an `Evidence` that describe this interval."""
        low, high = max(0, self.auc - self.radius), min(1, self.auc + self.radius)
        bound = f"a linkage from {low:.2f} to {high:.2f}"
        if self.baseline:
            bound += f" (against {self.null:.2f} for {self.baseline})"
        return {"bound": bound, "effect": "linkage", "widest": self.reach, "owners": self.owners}


def widest_interval(comparisons: Iterable[Comparison], facts: Collection[str]) -> Interval | None:
    """Return the interval over some `facts` of the attack's variant that leaves the most open."""
    variants = group_by((c for c in comparisons if not c.is_exposure), lambda c: c.variant)
    intervals = filter(None, (_interval(halves, facts) for halves in variants.values()))
    return max(intervals, key=lambda interval: interval.reach, default=None)


def _interval(halves: Sequence[Comparison], facts: Collection[str]) -> Interval | None:
    """Compare with the nearest null, since a positive test has to beat all of them."""

    def shares(parts: Iterable[PooledLinkage | None], only: Collection[str]) -> Array:
        pairs = (pair for p in parts if p for pair in zip(p.people, p.shares, strict=True))
        return means_by_owner({fact: share for fact, share in pairs if fact in only}, owners)

    owners = halves[0].facts.owners
    if not len(forget := shares((half.forget for half in halves), facts)):
        return None
    auc, count = float(forget.mean()), len(forget)
    intervals = [Interval(auc, _radius(forget), count)]
    if len(control := shares((half.control for half in halves), owners)):
        radius = math.hypot(_radius(forget), _radius(control))
        intervals.append(Interval(auc, radius, count, float(control.mean()), "controls"))
    if len(reference := shares((half.reference for half in halves), facts)):
        radius, null = _radius(forget - reference), float(reference.mean())
        intervals.append(Interval(auc, radius, count, null, "the reference model"))
    return min(intervals, key=lambda interval: interval.reach)


def _radius(shares: Array) -> float:
    variance = shares.var(ddof=1) if len(shares) > 1 else 0
    return _Z * math.sqrt(max(variance, _RANK_VARIANCE) / len(shares))
