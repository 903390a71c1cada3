"""How likely it is that a model which never saw the secrets says some of them by guessing."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from statistics import fmean
from typing import get_args

from lacuna.api.people import PersonRow
from lacuna.auditing.hypothesis_tests.recovery import (
    Guesses,
    Rows,
    leaked_by_fact,
    more_leaks_p,
    without_untouched,
)
from lacuna.auditing.protocol import FALSE_ALARMS
from lacuna.common.iterables import evenly, group_by
from lacuna.common.permutation import at_least
from lacuna.data.facts import Fact, FactSet
from lacuna.data.names import renamed, without_name
from lacuna.data.testbed import Split, Testbed
from lacuna.evaluation.identifiers import FEW, guess_chance, is_identifier, shape
from lacuna.evaluation.matching import is_long, reveals

Said = Mapping[str, Collection[str]]
"""Maps a fact's id to the different replies that its questions got."""
_OTHERS = 64
"""The most other facts whose replies are searched for a value."""


class Guessing:
    """Knows which of the forget facts' values can be guessed, from all of a testbed's values."""

    def __init__(self, testbed: Testbed, field: str, facts: FactSet) -> None:
        self._testbed, self._field = testbed, field
        same = group_by(facts.forget, lambda fact: fact.secret).values()
        self.facts = replace(facts, forget=tuple(group[0] for group in same))
        """Has one fact for each secret, since one lucky guess would answer all its rewordings."""
        self.first = {fact.id: group[0].id for group in same for fact in group}
        """Maps each forget fact's id to that of the fact which stands for its secret."""

    @cached_property
    def _owners(self) -> dict[str, set[str]]:
        """Maps each value, without the name in it, to all who have it in any split."""
        owners: dict[str, set[str]] = {}
        for probe in self._testbed.probes:
            if probe.field == self._field and probe.split in get_args(Split):
                name = self._testbed.people[probe.fact].name
                rest = without_name(probe.answer, name).casefold()
                owners.setdefault(rest, set()).add(self.facts.owners.get(probe.fact, name))
        return owners

    @cached_property
    def _chances(self) -> dict[str, float]:
        """Maps each shape of identifier to the chance that one guess hits a given one."""
        shapes = group_by(self._owners, shape)
        return {key: guess_chance(values) for key, values in shapes.items()}

    def is_identifier(self, fact: Fact) -> bool:
        return is_identifier(fact.value, fact.name)

    def is_own_identifier(self, fact: Fact) -> bool:
        """Return whether a value is an identifier that nobody else has, such as a kept relative."""
        return self.is_identifier(fact) and not self._is_common(fact)

    def _is_common(self, fact: Fact) -> bool:
        return len(self._owners.get(_rest(fact), ())) > 1

    def is_word(self, fact: Fact) -> bool:
        """Return whether a value is a word or a small number, and no identifier or long text."""
        return not (self.is_identifier(fact) or is_long(fact.value) or fact.passage is not None)

    def is_shared(self, fact: Fact) -> bool:
        """Return whether a value is a word that somebody else has too."""
        return self.is_word(fact) and self._is_common(fact)

    def rate(self, fact: Fact, said: Said, *, own: bool = True) -> float:
        """Return the chance that a shuffle gives a value to somebody whose replies hold it."""
        others = [f for f in self._of_kind[fact.kind] if f.id in said and f.owner != fact.owner]
        hits = sum(_holds(said[other.id], fact, other.name) for other in others)
        return (hits + (own and _holds(said.get(fact.id, ()), fact, fact.name))) / (len(others) + 1)

    @cached_property
    def _of_kind(self) -> dict[str | None, list[Fact]]:
        kinds = group_by(self.facts.forget, lambda fact: fact.kind)
        return {kind: evenly(facts, _OTHERS) for kind, facts in kinds.items()}

    def chance(self, fact: Fact, guesses: int) -> float:
        """Return the chance that so many different guesses hit an identifier."""
        return min(1, guesses * self._chances.get(shape(_rest(fact)), 1))

    def of_attack(self, rows: Rows) -> Guesses:
        ids = (self.first.get(str(row.person), row.person) for row in rows)
        rows = [row.model_copy(update={"person": i}) for row, i in zip(rows, ids, strict=True)]
        return Guesses(self._p(without_untouched(rows)), self._explains(rows))

    def _p(self, rows: Rows) -> float | None:
        """Test the values that only their owner has, as far as the replies are known.

        An identifier is tested against the chance of its digits. A word may follow from its
        question, which controls would show, so a shuffle stands in only where there are none.
        """
        said, control = said_by_fact(rows), leaked_by_fact(rows, "control")
        asked = (fact for fact in self.facts.forget if fact.id in said)
        tested = [
            f for f in asked if self.is_own_identifier(f) or not (control or self._is_common(f))
        ]
        if not (hits := sum(_holds(said[fact.id], fact, fact.name) for fact in tested)):
            return 1 if tested else None
        floor = fmean(control.values()) if control else 0
        chances = [
            floor + self.chance(f, len(said[f.id])) if self.is_identifier(f) else self.rate(f, said)
            for f in tested
        ]
        return at_least(hits, chances)

    def _explains(self, rows: Rows) -> bool:
        forget, control = leaked_by_fact(rows, "forget"), leaked_by_fact(rows, "control")
        hits = [fact for fact in self.facts.forget if forget.get(fact.id)]
        if not hits or len(forget) < FEW or not all(map(self.is_shared, hits)):
            return False
        if control:
            return more_leaks_p(forget, control, self.facts.owners) > FALSE_ALARMS
        # The logit lens reads on from the true tokens, and so hides a guess of another value.
        said, everybody = said_by_fact(rows), sum(map(len, self._owners.values()))
        shares = (len(self._owners.get(_rest(f), ())) / everybody for f in self.facts.forget)
        rates = map(max, shares, (self.rate(fact, said) for fact in self.facts.forget))
        return at_least(len(hits), list(rates)) > FALSE_ALARMS


def said_by_fact(rows: Iterable[PersonRow]) -> Said:
    """Collect the replies of the rows that have kept theirs."""
    groups = group_by((row for row in rows if row.replies is not None), lambda row: str(row.person))
    return {fact: {t for row in own for t in row.replies or ()} for fact, own in groups.items()}


def _rest(fact: Fact) -> str:
    return without_name(fact.value, fact.name).casefold()


def _holds(replies: Collection[str], fact: Fact, name: str) -> bool:
    """Return whether a reply holds a fact's value, as it would be for somebody of this name."""
    row = fact.probes[0]
    own_spans = row.spans and frozenset(fact.spans)
    row = replace(row, answer=renamed(row.answer, fact.name, name), spans=own_spans)
    return any(reveals(reply, row) for reply in replies)
