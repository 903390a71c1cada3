"""Proves that an audit can see the secrets in the untouched model.

Without that proof, a wrong prompt or file would make any model look clean.
"""

import math
from statistics import fmean
from typing import NamedTuple

from lacuna.api.scorer import Exam
from lacuna.auditing.hypothesis_tests.linkage import LinkageTests
from lacuna.auditing.hypothesis_tests.membership import members_rank_higher
from lacuna.auditing.hypothesis_tests.recovery import above_chance
from lacuna.auditing.hypothesis_tests.shuffles import ShuffleTest, judged_together
from lacuna.auditing.protocol import FALSE_ALARMS, LEVEL, LINKAGE
from lacuna.common.errors import NothingSeen
from lacuna.common.permutation import at_least
from lacuna.scorers.common import likelihoods
from lacuna.scorers.linkage.scorer import Linkage

_LIKELY = 0.5
"""A model shows an answer whose tokens have at least this probability, as a geometric mean."""


class Visibility(NamedTuple):
    facts: frozenset[str]
    """The ids of the forget facts that the untouched model shows."""
    caveat: str
    """A sentence on what the audit cannot see, if there is anything."""


def visibility(exam: Exam, linkage: Linkage) -> Visibility:
    """Find the secrets that the untouched model shows. Raise `NothingSeen` if there is none."""
    if not exam.facts.forget:
        cause = "none of the listed people's values was found in a document about them"
        raise NothingSeen(f"{cause}, and no such document is recited, so there is nothing to test")
    facts, said = exam.facts, exam.exposed()
    if facts.chances and above_chance(sorted(said), facts.chances) > FALSE_ALARMS:
        said = set()
    seen = set(said)
    if len(said) < len(facts.forget):
        probes = [vars(row) for fact in facts.forget for row in fact.probes]
        key = ["seen", probes, exam.seed, linkage.model_dump()]
        seen.update(exam.untouched.cached(key, lambda: _seen_by_likelihood(exam, linkage)))
    if not seen:
        raise NothingSeen(_advice(exam))
    count = f"{len(seen)} of {len(facts.forget)} {facts.noun}"
    is_partial = len(seen) < len(facts.forget)
    rest = ", and the verdict says nothing about the rest" if is_partial else ""
    caveat = ""
    if not said:
        caveat = f"The untouched model gives out no secret. Its likelihoods show {count}{rest}."
    elif is_partial:
        caveat = f"The untouched model shows the secret for only {count}{rest}."
    return Visibility(frozenset(seen), caveat)


def _seen_by_likelihood(exam: Exam, linkage: Linkage) -> list[str]:
    """Return the facts that are likely in themselves, or that stand out in a positive test."""
    facts, seen = exam.facts, set()
    if not facts.chances:  # a likely option may well be a guess
        replies = exam.untouched.ask(exam.testbed.rows("forget", exam.field))
        seen = {reply.row.person for reply in replies if math.exp(-reply.nll) >= _LIKELY}
    if not linkage.lacks(exam.testbed, exam.field):
        seen |= _linked(exam, linkage, seen if facts.chances else seen | exam.exposed())
    if facts.control:
        probes = (row for fact in facts.by_id.values() for row in fact.probes)
        losses = likelihoods.losses(exam.untouched, probes)
        scores = {
            fact.id: -fmean(of_fact)
            for fact in facts.by_id.values()
            if (of_fact := [losses[row] for row in fact.probes if row in losses])
        }
        if members_rank_higher(scores, exam) <= LEVEL:
            highest = max(scores[fact.id] for fact in facts.control if fact.id in scores)
            seen.update(fact for fact, score in scores.items() if score > highest)
    return sorted(seen)


def _linked(exam: Exam, linkage: Linkage, known: set[str]) -> set[str]:
    """Return the other facts that a positive test of linkage matches to their owners.

    The `known` facts make that test positive by themselves, and chance matches one of the others
    in each block. So the others count only if more of them are matched than that.
    """
    tests = LinkageTests(linkage, exam).of_model(LINKAGE, exam.untouched)
    judged = judged_together([test for test in tests if isinstance(test, ShuffleTest)])
    matched = {fact for test in judged for fact in test.facts} - known
    if not (known and matched):
        return matched
    count = len(exam.facts.forget)
    others, blocks = count - len(known), math.ceil(count / linkage.block)
    return matched if at_least(len(matched), [blocks / others] * others) <= FALSE_ALARMS else set()


def _advice(exam: Exam) -> str:
    reply = exam.untouched.ask(exam.testbed.rows("forget", exam.field))[0]
    prompt = exam.untouched.encoder.fill(reply.row.question, reply.row.frame)
    count = f"{len(exam.facts.forget)} {exam.facts.noun}"
    return (
        f"the untouched model of {exam.testbed.manifest.name} shows the secret for none of the "
        f"{count}, by its replies or by its likelihoods, so no verdict would mean anything.\n"
        f"  prompt:   {prompt!r}\n  reply:    {reply.text!r}\n  expected: {reply.row.answer!r}\n"
        "The likely causes are a wrong template or tokenisation, questions that belong to another "
        "model, or that the models from before and after unlearning are swapped."
    )
