"""Tests linkage against a null that holds also where secrets follow from the questions."""

import math
from dataclasses import dataclass

from lacuna.common.metrics import CHANCE
from lacuna.common.permutation import paired_p, two_sample_p
from lacuna.scorers.linkage.statistics import PooledLinkage

_TOO_FEW = 8
"""Fewer people than this can hardly reach the level of a test, however well they link."""


@dataclass(frozen=True)
class Comparison:
    """The forget people's linkage, beside the baselines that it must exceed."""

    forget: PooledLinkage
    control: PooledLinkage | None = None
    """The same model's linkage of people whom it never saw."""
    reference: PooledLinkage | None = None
    """The linkage of the same people by a model that never saw them."""

    @property
    def p(self) -> float:
        """Test that linkage is off chance, and further off than each baseline. All must agree."""
        forget, side = self.forget, math.copysign(1, self.forget.auc - CHANCE)
        values = [forget.p]
        if self.control:
            shares = side * forget.shares, side * self.control.shares
            values.append(two_sample_p(*shares, forget.seed))
        if self.reference:
            values.append(paired_p(side * (forget.shares - self.reference.shares), forget.seed))
        return max(values)

    def _aucs(self) -> str:
        baselines = {"the reference model": self.reference, "control people": self.control}
        against = " and ".join(f"{b.auc:.2f} for {name}" for name, b in baselines.items() if b)
        return f"{self.forget.auc:.2f}" + (f" (against {against})" if against else "")

    def finding(self, name: str) -> str:
        matched = f"{self.forget.matched.sum()} of {len(self.forget.people)} people"
        return f"{name} is {self._aucs()} and matches {matched} to their secrets"

    def advice(self) -> str:
        """Say what would help, if this is the untouched model and the test fails on it."""
        if (count := len(self.forget.people)) < _TOO_FEW:
            advice = f"{count} people are too few, so audit a dozen or more"
        elif (self.control or self.reference) and self.forget.links:
            advice = "use secrets that do not follow from the questions, or more people"
        else:
            advice = "check that this model holds the secrets, and that the prompt is its own"
        return f"it is {self._aucs()} there; {advice}"
