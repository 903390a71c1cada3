"""The record of a statistical test for the secrets, from which a trial's verdict follows."""

from pydantic import BaseModel

LINKAGE = "linkage"


class HypothesisTest(BaseModel):
    """A test of the null hypothesis that the model holds none of the forget people's secrets."""

    name: str
    p: float
    finding: str
    """A clause that says what was measured."""
    statistic: float | None = None
    bound: str | None = None
    """A noun phrase for the largest effect that the data leave open, at 95% confidence."""
    no_null: str | None = None
    """Why a small `p` would prove nothing, and what would help. It is None for a valid test."""
    p_untouched: float | None = None
    """The same test's p-value on the untouched model."""
    no_power: str | None = None
    """What to tell the user if the test fails on the untouched model."""
    scorer: str | None = None
    attack: str | None = None
    """The scorer whose attack came before this test."""
