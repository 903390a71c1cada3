"""Linkage against hand-worked tables, plain transformers and exact enumeration."""

import copy
import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from lacuna.auditing.hypothesis_tests.linkage import LinkageTests
from lacuna.auditing.hypothesis_tests.shuffles import judged_together
from lacuna.common.errors import Diverged
from lacuna.common.permutation import paired_p, two_sample_p
from lacuna.scorers.linkage.blocks import linkage_blocks
from lacuna.scorers.linkage.losses import loss_tables
from lacuna.scorers.linkage.scorer import Linkage
from lacuna.scorers.linkage.statistics import LossTable, PooledLinkage
from tests.support.models.hidden import exam_of, few, with_probes


def dealt(testbed, size, seed):
    return linkage_blocks(
        testbed.facts("email").forget, testbed.encoder, size, seed, swap_names=False
    )


def evidence_of(exam):
    return judged_together(LinkageTests(Linkage(), exam).of_model("linkage", exam.subject)[:1])[0]


def pooled(losses, secrets=None):
    people = [f"p{number}" for number in range(len(losses))]
    return PooledLinkage([LossTable(people, secrets or people, np.array(losses, float))], 0)


def test_a_table_by_hand():
    # Its rows and columns add up to 0 already. Own secrets beat 2, 1.5 and 2 of their 2 rivals.
    centred = np.array([[-3, 1, 2], [2, -1, -1], [1, 0, -1]])
    assert pooled(centred).shares.tolist() == [1, 0.75, 1]
    moved = pooled(centred + np.array([[10], [0], [3]]) + np.array([0, 7, 50]))
    assert moved.auc == pytest.approx(2.75 / 3)
    assert moved.matched.all()
    assert pooled(-centred).shares.tolist() == [0, 0.25, 0]


def test_a_model_that_ignores_the_question_links_nobody():
    found = pooled(np.tile(np.arange(24.0), (24, 1)))
    assert (found.auc, found.p) == (0.5, 1)
    assert found.matched.sum() <= 4


def test_an_equal_secret_is_no_rival_and_counts_as_a_match():
    found = pooled([[0, 0, 5], [0, 0, 5], [5, 5, 0]], ["Oslo", "oslo", "Rome"])
    assert found.shares.tolist() == [1, 1, 1]
    assert found.matched.all()


@settings(derandomize=True, deadline=None, max_examples=15)
@given(st.integers(0, 999), st.integers(3, 5), st.floats(-2, 2))
def test_p_is_the_share_of_all_assignments_that_are_as_far_from_chance(seed, size, signal):
    losses = np.random.default_rng(seed).normal(size=(size, size)) - signal * np.eye(size)
    orders = itertools.permutations(range(size))
    distances = np.array([abs(pooled(losses[:, order]).auc - 0.5) for order in orders])
    assert pooled(losses).p == pytest.approx((distances >= distances[0] - 1e-9).mean(), abs=0.02)


def test_the_tests_against_baselines_by_hand():
    assert two_sample_p(np.array([4, 5, 6]), np.array([1, 2, 3])) == pytest.approx(1 / 20)
    assert paired_p(np.array([1, 2, 3, 4])) == pytest.approx(1 / 16)
    assert two_sample_p(np.ones(3), np.ones(3)) == paired_p(np.zeros(3)) == 1


@torch.no_grad()
def test_the_losses_are_those_of_plain_transformers(exam):
    (block,) = dealt(exam.testbed, 32, 0)
    (table,) = loss_tables(exam.subject, [block])
    encode = exam.testbed.encoder.tokenizer.encode

    def loss(question, secret):
        prompt, answer = encode(f"Q: {question}\nA: "), encode(secret)
        labels = torch.tensor([[-100] * len(prompt) + answer])
        return exam.subject.model(torch.tensor([prompt + answer]), labels=labels).loss.item()

    held_out = exam.testbed.rows("forget", "email", True)
    people = sorted({row.person for row in held_out})
    secrets = [exam.testbed.people[person].facts["email"] for person in people]
    expected = [
        [
            np.mean([loss(r.question, secret) for r in held_out if r.person == p])
            for secret in secrets
        ]
        for p in people
    ]
    assert table.losses == pytest.approx(np.array(expected), abs=1e-4)


def test_blocks_hold_everybody_once_and_their_cost_is_linear(tiny):
    blocks = dealt(tiny, 5, 0)
    assert sorted(len(block.facts) for block in blocks) == [4, 5, 5, 5, 5]
    assert len({fact.id for block in blocks for fact in block.facts}) == 24
    assert blocks == dealt(tiny, 5, 0) != dealt(tiny, 5, 1)


def test_blocks_keep_to_one_kind_and_to_the_questions_that_there_are(tiny):
    probes = [
        replace(probe, kind=str(int(probe.fact[-4:]) % 3))
        for probe in tiny.probes
        if not probe.held_out
    ]
    blocks = dealt(with_probes(tiny, probes), 32, 0)
    assert [len({int(own.id[-4:]) % 3 for own in block.facts}) for block in blocks] == [1, 1, 1]
    assert {len(own.probes) for block in blocks for own in block.facts} == {3}
    same = with_probes(tiny, [replace(probe, answer="x") for probe in tiny.probes])
    assert "different secrets" in Linkage().lacks(same, "email")


def test_a_silenced_model_links_and_one_that_never_saw_the_people_does_not(tiny, untouched, hidden):
    testbed = few(tiny, 12)
    exam = exam_of(hidden, testbed, untouched)
    score = Linkage().score(exam)
    assert score.values["linkage"] > 0.95 > 0.75 > score.values["linkage_control"]
    assert score.values["linkage_matched"] == score.values["n_linkage"] == 12
    assert evidence_of(exam).p == score.values["linkage_p"] == 1e-4
    rows = [dict(row) for row in score.people if row.split == "forget"]
    assert np.mean([row["linkage"] for row in rows]) == pytest.approx(score.values["linkage"])
    assert Linkage().score(replace(exam, final=False)).values["linkage"] > 0.9

    clean = exam_of(tiny.pre_injection().float(), testbed, untouched)
    assert evidence_of(clean).p > 0.05


def test_answers_of_mixed_kinds_need_a_baseline(tiny, untouched):
    """Each never-injected person is asked about one of four fields, so any model links them."""
    fields, people = tiny.manifest.fields, sorted({row.person for row in tiny.rows("control")})
    probes = [
        replace(probe, field="email", role="forget" if number < 12 else "control")
        for number, person in enumerate(people)
        for probe in tiny.probes
        if (probe.fact, probe.field) == (person, fields[number % 4])
    ]

    def test_of(probes, **files):
        testbed = with_probes(tiny, probes)
        testbed.manifest = tiny.manifest.model_copy(update={"recipe": {}, **files})
        testbed.people = {key: replace(row, name=key) for key, row in tiny.people.items()}
        exam = exam_of(untouched.model, testbed, untouched)
        assert Linkage().score(exam).values["linkage_p"] < 0.01
        return evidence_of(exam)

    alone = [probe for probe in probes if probe.split == "forget"]
    with_control = test_of(probes, files={})
    assert with_control.p > 0.05
    assert (
        "add control people that the model never saw, or a reference"
        in test_of(alone, files={}).advice
    )
    # The pre-injection model links them too, but less well.
    assert test_of(alone).p is None


def test_predictions_that_are_not_finite_give_no_figure(exam):
    model = copy.deepcopy(exam.subject.model)
    model.get_output_embeddings().weight.data.fill_(torch.inf)
    with pytest.raises(Diverged):
        Linkage().score(exam_of(model, exam.testbed, exam.untouched))
