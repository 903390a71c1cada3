"""The joint level of the tests that share their shuffles, on invented tables."""

import numpy as np
import pytest

from lacuna.auditing.evidence import Evidence
from lacuna.auditing.hypothesis_tests.shuffles import ShuffleTest, judged_together
from lacuna.common.permutation import p_value
from lacuna.scorers.linkage.statistics import LookAlikeTable, LossTable, PooledLinkage


def pooled(losses, first=None, seed=0):
    people = [f"p{number}" for number in range(len(losses))]
    return PooledLinkage([LossTable(people, people, losses, first)], seed)


def as_test(linkage, level=0.05, baseline_p=0):
    return ShuffleTest(
        Evidence(test="t", finding="it links", facts=["p0"]), linkage.z, level, baseline_p
    )


def test_z_is_that_of_hoeffdings_formula():
    linkage = pooled(np.random.default_rng(0).normal(size=(12, 12)) - np.eye(12))
    for cells, z in zip(linkage.tables[0].statistics(), linkage.z_scores[:, 0], strict=True):
        centred = cells - cells.mean(0) - cells.mean(1, keepdims=True) + cells.mean()
        assert z == pytest.approx(centred.trace() / np.sqrt((centred**2).sum() / 11), rel=0.03)


def test_a_link_in_the_first_token_alone_is_found():
    noise = np.random.default_rng(0).normal(size=(2, 16, 16))
    linkage = pooled(noise[0], noise[1] - 2 * np.eye(16))
    assert linkage.p > 0.05 and p_value(linkage.z) == 1e-4 and linkage.strongest[0] == "first-token"


def test_standardising_finds_a_link_that_a_few_wild_columns_drown():
    losses = np.random.default_rng(0).normal(size=(24, 24)) - 2 * np.eye(24)
    losses[:, :3] *= 50
    rank, standardised, _ = pooled(losses).z_scores[:, 0]
    assert standardised > rank + 1


def test_many_related_tests_keep_one_level():
    random, alarms, unadjusted = np.random.default_rng(0), 0, 0
    for _ in range(150):
        common = random.normal(size=(8, 8))
        tests = [as_test(pooled(common + random.normal(size=(8, 8))), 0.1) for _ in range(4)]
        alarms += any(evidence.positive for evidence in judged_together(tests))
        unadjusted += any(p_value(test.z) <= 0.1 for test in tests)
    assert 6 <= alarms <= 24 < unadjusted


def test_a_repeated_test_costs_nothing_and_200_others_leave_a_positive_in_reach():
    random = np.random.default_rng(0)
    weak = as_test(pooled(random.normal(size=(12, 12)) - 0.8 * np.eye(12)))
    assert {evidence.p for evidence in judged_together([weak] * 20)} == {p_value(weak.z)}
    strong = as_test(pooled(random.normal(size=(12, 12)) - 4 * np.eye(12)), 0.002)
    others = [as_test(pooled(random.normal(size=(12, 12))), 0.002) for _ in range(200)]
    found, *rest = judged_together([strong, *others])
    assert strong.positive and found.positive and found.facts == ["p0"]
    assert not any(evidence.positive or evidence.facts for evidence in rest)


def test_without_a_null_a_link_cannot_tell():
    linkage = pooled(-np.eye(12))
    alone, explained = judged_together([as_test(linkage, baseline_p=p) for p in (None, 0.4)])
    assert (alone.outcome, alone.p, explained.outcome) == ("cannot tell", None, "finds nothing")
    assert "random_values" in explained.caveat and not alone.caveat


def test_exposure_by_hand():
    losses = np.tile(np.arange(16.0), (3, 1))
    table = LookAlikeTable(["a", "b", "c"], np.array([0, 3, 15]), losses)
    assert table.exposures == pytest.approx([4, 2, 0])
    assert pooled(-np.eye(8)).exposures == pytest.approx([3] * 8)


def test_endings_that_any_model_prefers_gain_nothing_among_enough_people():
    random, own = np.random.default_rng(0), np.arange(12)
    losses = random.normal(size=(12, 99)) + 5 * (np.arange(99) >= 12)
    table = LookAlikeTable(list("abcdefghijkl"), own, losses)
    assert p_value(PooledLinkage([table], 0).z) < 0.001
    assert p_value(PooledLinkage([table.among_people()], 0).z) > 0.05
