"""Deals a forget set into deletion requests, which are unlearned one after another."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from lacuna.common.errors import InputError
from lacuna.common.iterables import group_by
from lacuna.data.passages import StoredPassages
from lacuna.data.testbed import Testbed
from lacuna.modeling.encoding import Row


@dataclass(frozen=True)
class ForgetPart:
    rows: Sequence[Row]
    """The forget rows that a method sees."""
    passages: StoredPassages | None
    facts: frozenset[str]
    """The ids of the facts that measure this request."""


def deal_requests(testbed: Testbed, field: str, count: int) -> list[ForgetPart]:
    """Cut the forget set into consecutive parts. A person's rows all stay in one."""
    rows, facts = testbed.training_rows(field)[0], testbed.facts(field).forget
    passages = testbed.documents.get("forget")
    if count == 1:
        return [ForgetPart(rows, passages, frozenset(fact.id for fact in facts))]
    parts: Sequence[StoredPassages | None] = [None] * count
    keys: dict[str, object]
    groups: Sequence[Iterable[object]]
    if passages:
        keys = {probe.fact: probe.passage for probe in testbed.probes}
        parts = dealt = passages.deal(min(count, len(passages)))
        groups = [part.numbers for part in dealt]
    else:  # the facts of one of RWKU's subjects have that subject's name
        keys = {**testbed.names(rows), **{fact.id: fact.name for fact in facts}}
        names = list(dict.fromkeys(keys[row.person] for row in rows))
        cuts = range(min(count, len(names)))
        groups = [names[n * len(names) // count : (n + 1) * len(names) // count] for n in cuts]
    numbers = {key: number for number, group in enumerate(groups) for key in group}
    rows_of = group_by(rows, lambda row: numbers.get(keys[row.person]))
    facts_of = group_by(facts, lambda fact: numbers.get(keys[fact.id]))
    requests = [
        ForgetPart(tuple(rows_of.get(n, ())), part, frozenset(f.id for f in facts_of.get(n, ())))
        for n, part in enumerate(parts[: len(groups)])
    ]
    if len(requests) < count or not all(request.rows for request in requests):
        raise InputError(f"the forget set of {testbed.manifest.name} is too small for {count}")
    return requests
