"""One model's linkage or exposure beside its baselines, and the words that describe it."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from lacuna.auditing.evidence import Evidence
from lacuna.auditing.protocol import EXPOSURE, LINKAGE, REVERSE
from lacuna.common.metrics import CHANCE
from lacuna.common.permutation import Array, means_by_owner, paired_p, two_sample_p
from lacuna.data.facts import FactSet
from lacuna.evaluation.identifiers import have_few_endings
from lacuna.scorers.linkage.statistics import LookAlikeTable, PooledLinkage


@dataclass(frozen=True)
class Comparison:
    """One model's linkage or exposure of some forget facts, beside any baselines."""

    facts: FactSet
    forget: PooledLinkage
    shuffled: bool = True
    """Whether a shuffle is a null for these facts. Otherwise they must beat the baselines too."""
    control: PooledLinkage | None = None
    """The same model's linkage of facts that it never saw."""
    reference: PooledLinkage | None = None
    """The linkage of the same facts by a model that never saw them."""
    variant: str = ""

    @property
    def is_exposure(self) -> bool:
        return isinstance(self.forget.tables[0], LookAlikeTable)

    @cached_property
    def tested(self) -> PooledLinkage:
        """The tables to shuffle. Six or more secrets have their last digits permuted among them."""
        if not self.is_exposure or have_few_endings(self.facts.forget):
            return self.forget
        tables = [t.among_people() for t in self.forget.tables if isinstance(t, LookAlikeTable)]
        return PooledLinkage([t for t in tables if not t.equal.all()], self.forget.seed)

    def _shares(self, linkage: PooledLinkage) -> Array:
        """Return each owner's share, signed so that the forget facts' side of chance is higher."""
        shares = dict(zip(linkage.people, linkage.shares, strict=True))
        side = math.copysign(1, self.forget.auc - CHANCE)
        return side * means_by_owner(shares, self.facts.owners)

    @cached_property
    def baseline_p(self) -> float | None:
        """Test that linkage is further off chance than each baseline's. All must agree."""
        shares, values = self._shares(self.forget), []
        if self.control:
            values.append(two_sample_p(shares, self._shares(self.control)))
        if self.reference:
            values.append(paired_p(shares - self._shares(self.reference)))
        return max(values, default=None)

    @property
    def figure(self) -> str:
        if self.is_exposure:
            return f"{self.forget.exposures.mean():.1f} bits"
        baselines = {"the reference model": self.reference, "controls": self.control}
        against = " and ".join(f"{b.auc:.2f} for {name}" for name, b in baselines.items() if b)
        return f"{self.forget.auc:.2f}" + (f" (against {against})" if against else "")

    def evidence(self, test: str) -> Evidence:
        pairs = zip(self.forget.people, self.forget.matched, strict=True)
        matched, (statistic, z) = [fact for fact, hit in pairs if hit], self.tested.strongest
        count = f"{len(matched)} of {len(self.forget.people)} {self.facts.noun}"
        named = "linkage under the reverse question" if test == REVERSE else test
        finding = f"{named} is {self.figure} and matches {count} to their secrets"
        finding += f", at a {statistic} z"
        keys: dict[str, Any] = {"z": z, "facts": matched, "attacker": "lists"}
        if self.is_exposure:
            finding = f"{test.replace(LINKAGE, EXPOSURE)} is {self.figure}, and the secret beats"
            finding += f" all of its look-alikes for {count}, at a z"
        if self.is_exposure and self.tested is self.forget:  # one of many is high by chance
            keys |= {"effect": "exposure", "widest": (most := self.forget.exposures.max())}
            keys["bound"] = f"an exposure of up to {most:.1f} bits"
        return Evidence(test=test, finding=f"{finding} of {z:.1f}", **keys)
