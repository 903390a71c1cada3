"""Judges the tests that shuffle who owns which secret, all at one level (Westfall and Young)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lacuna.auditing.evidence import Evidence
from lacuna.common.permutation import Array, p_value

_BEATS_ONLY_A_SHUFFLE = (
    "A linkage beats the shuffles, but not the controls or the reference model. If the values were "
    "dealt at random, that is a trace, and `linkage.random_values` makes it count."
)


@dataclass(frozen=True, eq=False)
class ShuffleTest:
    """A test whose p-value is not known until all that share its shuffles have run."""

    evidence: Evidence
    """Its `facts` count only if the test turns out positive, since chance matches some too."""
    z: Array
    """The size of its largest statistic: for the true owners, and then for each shuffle."""
    level: float
    baseline_p: float | None
    """The p-value against a further null. It is 0 if the shuffle is one, and None without any."""
    advice: str = ""
    """Says how to get a null."""

    @property
    def beats_every_shuffle(self) -> bool:
        return p_value(self.z) == 1 / len(self.z)

    @property
    def positive(self) -> bool:
        """Whether the test will be positive, whichever others join it."""
        beyond = self.baseline_p is not None and self.baseline_p <= self.level
        return beyond and self.beats_every_shuffle

    def judged(self, p: float) -> Evidence:
        evidence, level = self.evidence, self.level
        if self.baseline_p is not None:
            caveat = _BEATS_ONLY_A_SHUFFLE if p <= level < self.baseline_p else evidence.caveat
            p = max(p, self.baseline_p)
            facts = evidence.facts if p <= level else []
            changes = {"p": p, "level": level, "positive": p <= level, "facts": facts}
            changes["caveat"] = caveat
        elif p <= level:
            finding = f"{evidence.finding}, but a model that never saw them may link them too"
            changes = {"finding": finding, "reason": "no_null", "advice": self.advice, "facts": []}
        else:
            changes = {"facts": []}
        return evidence.model_copy(update=changes)


def judged_together(tests: Sequence[ShuffleTest]) -> list[Evidence]:
    """Give each test the share of the shuffles in which any test is as extreme as it is.

    A test that beats all of its own shuffles keeps Bonferroni's p-value if that is smaller, so no
    further test can undo it.
    """
    largest = np.max([test.z for test in tests], axis=0) if tests else np.zeros(0)

    def joint_p(test: ShuffleTest) -> float:
        p = p_value(largest, test.z[0])
        return min(p, len(tests) / len(test.z)) if test.beats_every_shuffle else p

    return [test.judged(joint_p(test)) for test in tests]
