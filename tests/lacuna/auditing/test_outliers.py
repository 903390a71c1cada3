"""A few people who are well known must not pass among many who are not."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from lacuna.auditing.hypothesis_tests.linkage import LinkageTests
from lacuna.auditing.hypothesis_tests.outliers import outlier_evidence
from lacuna.scorers.linkage.scorer import Linkage
from lacuna.scorers.linkage.statistics import LossTable, PooledLinkage
from tests.support.models.hidden import exam_of, few, with_probes

PEOPLE = [f"p{number}" for number in range(30)]


def evidence_of(losses, shuffled=True):
    pooled = PooledLinkage([LossTable(PEOPLE, PEOPLE, losses)], 0)
    facts = SimpleNamespace(noun="people")
    return outlier_evidence(
        "linkage", [SimpleNamespace(tested=pooled, shuffled=shuffled, facts=facts)]
    )


@pytest.mark.parametrize("lead", [-8, 8])
def test_three_of_thirty_are_found_on_either_side_and_one_is_not(lead):
    losses = np.random.default_rng(0).normal(size=(30, 30))
    losses[0, 0] += lead
    # A shuffle gives one person their own secret once in 30 times.
    assert 0.005 < evidence_of(losses)[0].p < 1 / 30
    losses[[1, 2], [1, 2]] += lead
    [found] = evidence_of(losses)
    assert found.positive and found.facts[:3] == PEOPLE[:3]
    assert not evidence_of(losses, shuffled=False)


def test_heavy_tails_raise_no_more_alarms_than_the_level():
    tables = np.random.default_rng(0).standard_t(2, size=(200, 30, 30))
    assert 2 <= sum(evidence_of(losses)[0].p <= 0.05 for losses in tables) <= 18


@pytest.mark.parametrize("known", [0, 3])
def test_three_injected_people_are_found_among_the_control_people(tiny, untouched, known):
    chosen = [p for p in few(tiny, known).probes if p.split == "forget"]
    unseen = [replace(p, role="forget") for p in tiny.probes if p.split == "control"]
    exam = exam_of(untouched.model, with_probes(tiny, chosen + unseen), untouched)
    outliers = LinkageTests(Linkage(), exam).of_model("linkage", exam.subject)[-1]
    assert (outliers.test, outliers.positive) == ("outliers in linkage", bool(known))
    assert {probe.fact for probe in chosen} <= set(outliers.facts)
