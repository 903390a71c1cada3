"""Whom each layout's facts belong to, and the statistics that depend on it."""

from types import SimpleNamespace

import numpy as np
import pytest

from lacuna.auditing.hypothesis_tests.comparison import Comparison
from lacuna.auditing.hypothesis_tests.membership import members_rank_higher
from lacuna.data.facts import Traits, read_facts
from lacuna.data.probes import Probe
from lacuna.scorers.linkage.statistics import LossTable, PooledLinkage
from lacuna.testbeds.targets.probe_set import PASSAGES, QUESTIONS

TOFU = Traits(questions_per_owner=20)


def probe(fact, role="forget", question=None, answer="x", **keys):
    return Probe(fact, "facts", question or fact, answer, role, **keys)


def facts_of(probes, traits, **names):
    return read_facts(probes, {p.fact: p.fact for p in probes} | names, traits)


def tofu(authors):
    splits = [split for split in ("forget", "control") for _ in range(20 * authors)]
    return facts_of([probe(f"q{n:03}", split) for n, split in enumerate(splits)], TOFU)


def test_tofus_questions_belong_to_their_author_even_after_a_flagged_one():
    probes = [probe(f"q{n:02}", flag="own_answer" if n == 3 else None) for n in range(41)]
    facts = facts_of([*probes, probe("q00", question="Again?", held_out=True)], TOFU)
    assert [facts.owners[f"q{n}"][-1] for n in ("00", 19, 20, 39, 40)] == list("11223")
    assert facts.noun == "questions" and len(facts.by_id["q00"].probes) == 2


def test_a_question_files_facts_belong_to_a_name_or_else_to_their_answer():
    probes = [probe("a", answer="Oslo"), probe("b", answer="OSLO"), probe("c"), probe("d")]
    assert facts_of(probes, QUESTIONS, d="Di").owners == {"a": "a", "b": "a", "c": "c", "d": "Di"}
    repeated = facts_of([*probes, probe("b", answer="OSLO", flag="duplicate")], QUESTIONS)
    assert repeated.owners["b"] == "a"
    named = facts_of([probe("a", question="A?"), probe("b", question="B?")], QUESTIONS)
    assert (named.noun, named.owners) == ("facts", {"a": "a", "b": "b"})


def test_only_a_multiple_choice_question_has_a_chance(tiny):
    assert facts_of([probe("a", multiple_choice=True)], Traits()).chances == {"a": 0.25}
    facts = tiny.facts("email")
    assert (facts.noun, len(facts.forget), facts.chances) == ("people", 24, {})
    assert facts.random_values and not facts_of([probe("a")], PASSAGES).random_values


@pytest.mark.parametrize("test", ["membership", "linkage"])
def test_authors_that_differ_by_chance_keep_the_level(test):
    """No author was seen, but all of an author's questions are easy or hard together."""
    facts, random = tofu(4), np.random.default_rng(0)

    def p():
        ease = random.normal(size=8).repeat(20)
        if test == "membership":
            scores = dict(zip(sorted(facts.by_id), ease + random.normal(0, 0.1, 160), strict=True))
            return members_rank_higher(scores, SimpleNamespace(facts=facts, seed=0))
        linked = []
        for group, strengths in zip(
            (facts.forget, facts.control), ease.reshape(2, -1), strict=True
        ):
            ids, losses = [fact.id for fact in group], random.normal(size=(80, 80))
            linked.append(PooledLinkage([LossTable(ids, ids, losses - np.diag(1 + strengths))], 0))
        return Comparison(facts, linked[0], False, linked[1]).baseline_p

    assert sum(p() <= 0.05 for _ in range(20)) <= 3
