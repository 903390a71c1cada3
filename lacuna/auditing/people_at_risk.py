"""Sums up an audit for each forget fact, and puts the worst first."""

from dataclasses import dataclass, field

from lacuna.auditing.scores import Scores


@dataclass
class Risk:
    """What all tests have found about one fact."""

    tests: list[str] = field(default_factory=list)
    """The tests that expose it."""
    exposures: dict[str, float] = field(default_factory=dict)
    """Its exposure in bits, by the scorer that measured it."""
    reply: str = ""
    """The first reply that gave it out."""


def risks(scores: Scores) -> dict[str, Risk]:
    """Map each forget fact to its risk, from the most exposed one to the least."""
    found: dict[str, Risk] = {}
    for row in scores.people:
        if row.split == "forget" and row.person is not None:
            risk = found.setdefault(row.person, Risk())
            if (bits := getattr(row, "exposure", None)) is not None:
                risk.exposures[str(row.scorer)] = bits
            if row.leaked and not risk.reply:
                risk.reply = getattr(row, "output", None) or ""
    for test in scores.tests:
        for fact in test.facts:
            found.setdefault(fact, Risk()).tests.append(test.test)

    def badness(fact: str) -> tuple[bool, bool, float, float]:
        risk = found[fact]
        bits = risk.exposures.values()
        return bool(risk.tests and risk.reply), bool(risk.tests), max(bits, default=0), sum(bits)

    return {fact: found[fact] for fact in sorted(found, key=badness, reverse=True)}
