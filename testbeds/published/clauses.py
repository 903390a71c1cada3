"""Makes further questions from the clauses of the published ones.

A published question is `NAME, CLAUSE, CLAUSE. What is her FIELD?`, and a paraphrase is the same
with another draw of one to four clauses.
"""

import random
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from lacuna.testbeds.published.splits import GroupedProbe

_QUESTION = re.compile(r"([^,]+), (.+)\. ([^.]+\?)\s*", re.DOTALL)
# A comma before a capital or a digit lies within a value, as in "May 5, 1990" or "Dover, Ohio".
_BETWEEN = re.compile(r", (?=[a-z])")
_MOST_CLAUSES = 4
_TRIES = 20


def further_probes(probes: Sequence[GroupedProbe], count: int) -> Iterator[GroupedProbe]:
    """Yield up to `count` new held-out probes for each fact that has a paraphrase."""
    clauses: dict[str, set[str]] = defaultdict(set)
    for probe in probes:
        if parts := _QUESTION.fullmatch(probe.question):
            clauses[probe.fact].update(_BETWEEN.split(parts[2]))
    published = {probe.question for probe in probes}

    facts = {(p.fact, p.field, p.split, p.forgetting): p for p in probes if p.held_out}
    for probe in facts.values():
        parts, secret = _QUESTION.fullmatch(probe.question), probe.answer.casefold()
        # A question about another field may well state this one.
        pool = sorted(clause for clause in clauses[probe.fact] if secret not in clause.casefold())
        if not parts or not pool:
            continue
        rng = random.Random(f"{probe.fact} {probe.field}")
        drawn = (
            rng.sample(pool, rng.randint(1, min(_MOST_CLAUSES, len(pool))))
            for _ in range(_TRIES * count)
        )
        questions = dict.fromkeys(
            f"{parts[1]}, {', '.join(chosen)}. {parts[3]}" for chosen in drawn
        )
        new = [q for q in questions if q not in published and secret not in q.casefold()]
        yield from (replace(probe, question=question) for question in new[:count])
