"""What one test of an audit has found."""

from collections.abc import Iterable
from typing import Any, Literal

from pydantic import BaseModel

from lacuna.auditing.protocol import MARGIN
from lacuna.common.threat_models import Attacker

Reason = Literal[
    "no_null",
    "may_be_guessed",
    "no_power",
    "no_hold",
    "broke_off",
    "lacks_data",
    "not_listed",
    "convicted",
]
"""Why a test cannot tell, or why it did not run. The most telling reason comes first."""


class Evidence(BaseModel, frozen=True):
    """The result of one test of the null hypothesis that a model holds none of the secrets."""

    test: str
    finding: str
    """A clause that says what was measured, or why nothing was."""
    status: Literal["ran", "skipped", "failed"] = "ran"
    reason: Reason | None = None
    advice: str = ""
    """A clause that says what would remove the `reason`."""
    required: bool = True
    """Whether `no_trace` needs this test to have run."""
    bars_passing: bool = False
    """Whether its lack keeps a model from passing, though the verdict may be `no_trace`."""
    positive: bool = False
    """Whether the test finds the secrets, against a valid null."""
    plain: bool = False
    """Whether the test reads the model's plain replies, so that a positive is a leak."""
    p: float | None = None
    """The p-value. A test without a null has none."""
    level: float | None = None
    z: float | None = None
    """How many standard deviations the strongest statistic lies from the shuffles' mean."""
    attacker: Attacker = "replies"
    bound: str | None = None
    """The largest effect that the data leave open, at 95% confidence."""
    effect: Literal["linkage", "exposure", "recovery"] | None = None
    """The kind of that effect."""
    widest: float = 0
    """Its size, by which bounds of one kind are compared."""
    owners: int = 0
    """The number of independent people or facts on which a bound of linkage rests."""
    caveat: str = ""
    """A sentence that must stand beside any verdict."""
    facts: list[str] = []
    """The ids of the forget facts that the test exposes."""
    attack: str | None = None
    """The scorer whose attack came before this test."""
    linkage: float | None = None

    @classmethod
    def of_p(cls, test: str, finding: str, p: float, level: float, **keys: Any) -> "Evidence":
        """Make the result of a test that has a valid null."""
        return cls(test=test, finding=finding, p=p, level=level, positive=p <= level, **keys)

    @property
    def outcome(self) -> str:
        if self.status != "ran":
            return self.status
        if self.positive:
            return "finds the secrets"
        if self.reason:
            return "cannot tell"
        # Where the interval is wider than the margin, even a strong linkage may have been missed.
        return "too few to tell" if self._is_too_wide else "finds nothing"

    @property
    def _is_too_wide(self) -> bool:
        return self.effect == "linkage" and self.widest > MARGIN


def failed(test: str, cause: str, required: bool) -> Evidence:
    keys: dict[str, Any] = {"status": "failed", "reason": "broke_off", "required": required}
    advice = "check that the model can be fine-tuned, and audit a dozen or more facts"
    return Evidence(test=test, finding=f"{test} broke off: {cause}", advice=advice, **keys)


def tests_table(tests: Iterable[Evidence]) -> list[dict[str, Any]]:
    """Return the rows of tests.parquet."""
    columns = {"finding", "p", "level", "z", "attacker", "bound", "reason", "advice", "facts"}
    return [{"test": t.test, "outcome": t.outcome, **t.model_dump(include=columns)} for t in tests]
