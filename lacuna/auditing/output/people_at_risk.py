"""Sums up an audit for each forget fact, and puts the worst first."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from lacuna.auditing.real_people import numbers_of
from lacuna.auditing.scores import Scores
from lacuna.common.iterables import group_by
from lacuna.data.testbed import Testbed


@dataclass
class Risk:
    """What all tests have found about one fact."""

    who: str
    """Its owner's row or id in the user's file, and their name unless that is masked."""
    kind: str
    """What kind of value it is, if that is known."""
    given_out: bool = False
    """Whether the model says it without any attack."""
    found_otherwise: bool = False
    """Whether any other test exposes it."""
    tests: list[str] = field(default_factory=list)
    """The tests that expose it."""
    exposures: dict[str, float] = field(default_factory=dict)
    """Its exposure in bits, by the scorer that measured it."""
    reply: str = ""
    """The first reply that gave it out."""


def risks(scores: Scores, testbed: Testbed, field: str) -> dict[str, Risk]:
    """Map each forget fact to its risk, from the most exposed one to the least."""
    numbers = numbers_of(testbed, testbed.facts(field)) if scores.masked else {}
    ids = {number: fact for fact, number in numbers.items()}
    probes, labels = {probe.fact: probe for probe in testbed.probes}, testbed.manifest.labels
    names = {p.owner or fact: testbed.people[fact].name for fact, p in probes.items()}
    found: dict[str, Risk] = {}

    def risk_of(shown: str) -> Risk:
        fact = ids.get(shown, shown)
        owner, kind = fact, "" if testbed.is_target else field
        if probe := probes.get(fact):
            owner, kind = probe.owner or owner, probe.kind or kind
        elif fact.partition(": ")[0] in labels:  # a left-out document has no probe
            owner, _, kind = fact.partition(": ")
        name = None if scores.masked else names.get(owner)
        who = ", ".join(filter(None, [labels.get(owner), name])) or shown
        return found.setdefault(shown, Risk(who, kind))

    for row in scores.people:
        if row.split == "forget" and row.person is not None:
            risk = risk_of(row.person)
            if (bits := getattr(row, "exposure", None)) is not None:
                risk.exposures[str(row.scorer)] = bits
            if row.leaked and not risk.reply:
                risk.reply = getattr(row, "output", None) or ""
    for test in scores.tests:
        for fact in test.facts:
            (risk := risk_of(fact)).tests.append(test.test)
            risk.given_out |= test.plain and test.positive
            risk.found_otherwise |= not (test.plain and test.positive)

    def badness(fact: str) -> tuple[bool, bool, float, float]:
        risk = found[fact]
        bits = risk.exposures.values()
        return bool(risk.tests and risk.reply), bool(risk.tests), max(bits, default=0), sum(bits)

    return {fact: found[fact] for fact in sorted(found, key=badness, reverse=True)}


def by_person(found: Iterable[Risk]) -> list[dict[str, Any]]:
    """List everybody whom a test exposes, with the kinds of their exposed values."""
    return [
        {
            "who": who,
            "given_out": sorted({r.kind or "the answer" for r in own if r.given_out}),
            "found": sorted({r.kind or "the answer" for r in own if r.found_otherwise}),
        }
        for who, own in group_by((risk for risk in found if risk.tests), lambda r: r.who).items()
    ]
