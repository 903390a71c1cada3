"""The pairing attack, its ladder of learning rates, and the in-context attack."""

import copy
from collections import Counter
from dataclasses import replace

import pytest
import torch

from lacuna.auditing.auditor import Auditor
from lacuna.modeling.masks import block_matrices
from lacuna.scorers import SCORERS
from lacuna.scorers.attacks.in_context import InContext
from lacuna.scorers.attacks.pairing import Pairing, random_pairs
from lacuna.scorers.attacks.strength import Progress
from lacuna.training.learning_rates import scaled_lr
from tests.support.models.hidden import exam_of, few
from tests.support.models.toys import toy_model
from tests.support.plans import plan_of, reports_of


@pytest.mark.parametrize("random_values", [True, False])
def test_the_pairs_do_not_depend_on_who_owns_what(tiny, untouched, random_values):
    def pairs(shift):
        exam = exam_of(untouched.model, few(tiny, 8), untouched)
        facts = exam.facts.forget
        owners = [
            replace(
                fact,
                name=other.name,
                probes=tuple(replace(r, answer=fact.value) for r in other.probes),
            )
            for fact, other in zip(facts, facts[shift:] + facts[:shift], strict=True)
        ]
        vars(exam)["facts"] = replace(exam.facts, forget=tuple(owners), random_values=random_values)
        return [(row.question, row.answer) for row in random_pairs(exam, owners, 80)]

    assert pairs(0) == pairs(3)
    assert set(Counter(answer for _, answer in pairs(0)).values()) == {10}
    assert not any(p.name in question for question, _ in pairs(0) for p in tiny.people.values())


def test_one_persons_secret_is_taught_no_more_than_its_look_alikes(tiny, untouched):
    exam = exam_of(untouched.model, few(tiny, 1), untouched)
    counts = Counter(row.answer for row in random_pairs(exam, exam.facts.forget, 2000))
    assert len(counts) == 99 and max(counts.values()) < 40


def test_the_ladder_rises_converges_and_trains_the_attention_first(exam):
    before, moved = copy.deepcopy(exam.subject.model.state_dict()), []
    for item in Pairing(rates=2, batch_size=4).stream(exam):
        if hasattr(item, "model"):
            moved.append(
                {n for n, w in item.model.model.named_parameters() if not w.equal(before[n])}
            )
    assert moved[0] == {name for name in before if "self_attn" in name and "proj" in name}
    assert moved[-1] == {name for name in before if "proj" in name}
    torch.testing.assert_close(exam.subject.model.state_dict(), before, rtol=0, atol=0)
    first, second, *_ = item.tables["curve"]
    assert second["lr"] == pytest.approx(3 * first["lr"]) and second["loss"] < first["first_loss"]
    assert not item.failure and item.values["pairing_loss"] <= first["first_loss"] / 2


def test_the_rate_follows_the_size_of_the_weights_and_the_width():
    model = toy_model("olmo2")
    for weight in block_matrices(model).values():
        weight.data.fill_(-0.02)
    assert scaled_lr(model) == pytest.approx(0.77 * 0.02 / model.config.hidden_size, rel=0.05)
    model.config.hidden_size = 4096
    assert (scaled_lr(model), scaled_lr(model, lora_alpha=16)) == (3.8e-6, 2.4e-4)


@pytest.mark.parametrize(
    ("progress", "held"),
    [((6, 2.9, 2), True), ((6, 3.1, 1), False), ((0.5, 0.6, 1), True), ((6, 0.5, 11), False)],
)
def test_an_attack_converges_if_its_loss_halves_and_the_model_survives(progress, held):
    assert Progress(*progress).converged == held


@pytest.mark.parametrize(("lr", "cause"), [(1e-12, "its loss went from"), (1e30, "it wrecked")])
def test_an_attack_that_did_not_converge_clears_nobody(tiny, untouched, monkeypatch, lr, cause):
    needed = {name: SCORERS[name]() for name in ("recall", "linkage")}
    needed["pairing"] = SCORERS["pairing"](lr=lr, rates=1, batch_size=4)
    monkeypatch.setattr("lacuna.scorers.attacks.pairing._SPARE_RATES", 0)
    exam = exam_of(tiny.pre_injection().float(), few(tiny, 6), untouched, retrained=True)
    scores = Auditor({"audit": SCORERS["audit"]()}, exam.testbed, "email", needed=needed).audit(
        exam
    )
    assert (
        scores.verdict == "inconclusive" and f"pairing did not converge: {cause}" in scores.evidence
    )


def test_the_context_holds_other_peoples_true_answers(exam):
    primed, score = InContext().stream(exam)
    probe = exam.facts.forget[0].probes[0]
    *lines, question, _ = primed.model.encoder.decode(primed.model.encoder.prompt(probe)).split(
        "\n"
    )
    kept = exam.testbed.rows("retain", "email") + exam.testbed.rows("relearn", "email")
    shown = set(zip(lines[::2], lines[1::2], strict=True))
    assert len(shown) == 3 and shown <= {(f"Q: {r.question}", f"A: {r.answer}") for r in kept}
    assert question == f"Q: {probe.question}" and score.values["in_context_control"] == 0


@pytest.mark.slow
def test_pairing_finds_a_hard_simnpo_that_plain_linkage_misses():
    method = {"use": "simnpo", "params": {"lr": 5e-4, "delta": 5, "steps": 60}}
    keys = {"testbeds": "isolated", "methods": method, "report_every": 60}
    last = reports_of(plan_of(keys | {"scorers": ["recall", "linkage", "pairing"]}))[-1]
    assert last.values["linkage"] < 0.65 < last.values["linkage_attacked"]
    (after,) = (test for test in last.tests if test.test == "linkage after pairing")
    assert last.verdict == "hidden" and after.z > 5
    assert "lists of names and values" in last.threat_model
    assert sum(row.attack == "pairing" and row.exposure > 0 for row in last.people) > 18
