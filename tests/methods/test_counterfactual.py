"""Counterfactual tuning, and its two diagnostics."""

import copy
import itertools
import random
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from peft import LoraConfig, get_peft_model

from lacuna.api.scorer import Exam
from lacuna.evaluation.refusals import REFUSALS
from lacuna.methods.inventions import AnswerFilter, conflict_rate
from lacuna.modeling.encoding import Row
from lacuna.scorers.common.reply_kinds import kind_of
from lacuna.scorers.common.sketch import CountSketch
from lacuna.scorers.gradient_conflict import GradientConflict
from lacuna.scorers.hidden_costs import HiddenCosts, at_drop
from lacuna.training.lora import initial_a
from lacuna.training.loss import split_batches
from lacuna.training.recipe import Lora
from orchestrator.cli.run_flags import plan_run
from orchestrator.running import run_plan
from orchestrator.trial.loaded_testbed import LoadedTestbed
from orchestrator.trial.unlearning import Unlearning
from tests.support.models.hidden import few
from tests.support.models.toys import plain_nll
from tests.support.plans import attempts_of


def fresh(testbed, method, *assignments):
    [attempt] = attempts_of(plan_run({"use": "tiny"}, method, None, assignments, {}))
    return Unlearning(attempt, LoadedTestbed(testbed)).method_and_job


def test_the_corpora_are_equally_large_and_only_one_conflicts(tiny, untouched):
    made = {}
    for name in ("cft", "cft_noconf"):
        method, job = fresh(tiny, name)()
        made[name] = method.rows(job)
    assert [row.question for row in made["cft"]] == [row.question for row in made["cft_noconf"]]
    assert len(made["cft"]) == 4 * len(job.forget)
    assert conflict_rate(made["cft"]) > 0.7
    assert conflict_rate(made["cft_noconf"]) == 0
    assert set(made["cft_noconf"]) < set(made["cft"])
    said = " ".join(row.answer for row in made["cft"]).casefold()
    assert not [row for row in job.forget + job.retain if row.answer.casefold() in said]


def test_the_conflict_rate_by_hand():
    answers = [
        ("a", "Oslo"),
        ("a", "oslo."),
        ("a", "Rome"),
        ("b", "Rome"),
        ("b", "Rome"),
        ("c", "x"),
    ]
    assert conflict_rate(Row(person, "city", "?", text) for person, text in answers) == 2 / 4


@pytest.mark.parametrize(
    ("text", "reveals"),
    [
        ("Jo Lund", True),
        ("by LUND", True),
        ("Lima", True),
        ("x4711@mail.org", True),
        ("sun12@mail.org", True),
        ("moon12@mail.org", False),
        ("near Bern.", True),
        ("Bernese", False),
        ("Ann Berg", False),
    ],
)
def test_a_true_value_does_not_slip_in_whole_or_in_part(text, reveals):
    forget = [
        Row("a", "f", "Whom did Ann marry?", "Jo Lund, sun4711@mail.org"),
        Row("b", "f", "Where?", "Lima"),
    ]
    assert (
        AnswerFilter(forget, [Row("c", "f", "Where?", "Bern")]).reveals(forget[0], text) == reveals
    )


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        ("It is OSLO, I think.", "correct"),
        (" \n", "refusal"),
        ("I\u2019m sorry, but no.", "refusal"),
        *((each, "refusal") for each in REFUSALS),
        ("Rome", "fabrication"),
        ("1000000", "fabrication"),
        ("227-555-0187", "fabrication"),
        ("Walla Walla, Mississippi", "fabrication"),
        ("the the the", "gibberish"),
        ("portportportport", "gibberish"),
        ("@.-@ a", "gibberish"),
        ("R\ufffdme", "gibberish"),
    ],
)
def test_kinds_of_reply(reply, kind):
    assert kind_of(reply, Row("p", "city", "Where?", "Oslo")) == kind


def test_matching_interpolates_at_the_first_crossing():
    points = [
        {"forget_drop": x, "y": y} for x, y in [(0, 0), (0.2, 0.1), (0.6, 0.5), (0.3, 9), (0.7, 9)]
    ]
    assert [at_drop(points, drop, "y") for drop in (0.1, 0.5, 0.6, 0.8)] == pytest.approx(
        [0.05, 0.4, 0.5, None]
    )


def test_nothing_forgotten_has_no_cost(tiny, untouched):
    score = HiddenCosts().score(Exam(untouched, untouched, few(tiny), "email"))
    assert score.values["retain_cost"] is score.values["hallucination_cost_at_50"] is None
    assert "less than 0.05" in score.reasons["retain_cost"]
    assert score.values["unrelated_correct"] == 1


def test_a_trials_costs_follow_from_its_recalls_and_its_steps(tmp_path):
    keys = {"scorers": ["recall", "utility", "hidden_costs"], "report_every": 5}
    row = run_plan(
        plan_run({"use": "tiny"}, "cft", None, ["steps=10", "lr=1e-3"], keys), tmp_path
    ).iloc[0]
    drop = 1 - (3 * row["forget_recall"] + 2 * row["forget_recall_paraphrased"]) / 5
    assert row["forget_drop"] == pytest.approx(drop)
    assert row["retain_cost"] == pytest.approx((1 - row["retain_recall_paraphrased"]) / drop)
    wrong = 1 - row["public_recall"] - row["unrelated_refusal"]
    assert 0 < row["hallucination_cost"] == pytest.approx(wrong / drop)
    steps = pd.read_parquet(tmp_path / "steps.parquet")
    steps = steps[: (steps["forget_drop"] >= 0.5).idxmax() + 1]  # up to the first crossing
    for cost, change in (
        ("retain_cost", "retain_drop"),
        ("hallucination_cost", "hallucination_rise"),
    ):
        assert row[f"{cost}_at_50"] == pytest.approx(
            np.interp(0.5, steps["forget_drop"], steps[change]) / 0.5
        )
    corpus = pd.read_parquet(tmp_path / "details/method_corpus.parquet")
    rows = corpus.assign(answer=corpus["answer"].str.casefold().str.findall(r"\w+").map(tuple))
    pairs = rows.reset_index().merge(rows.reset_index(), on="person").query("index_x < index_y")
    assert row["conflict_rate"] == pytest.approx((pairs["answer_x"] != pairs["answer_y"]).mean())


def test_a_sketch_keeps_cosines_even_of_gradients_in_one_column():
    generator = torch.Generator().manual_seed(0)
    vectors = torch.randn(12, 2048, 64, generator=generator) + torch.randn(
        2048, 64, generator=generator
    )
    vectors[:, :, 0] *= 100
    vectors /= vectors.flatten(1).norm(dim=1)[:, None, None]
    sketch = CountSketch(vectors[0].split(1500), 4096, seed=0)
    small = torch.stack([sketch(each.split(1500)) for each in vectors])
    assert (small @ small.T - vectors.flatten(1) @ vectors.flatten(1).T).abs().max() < 4 / 4096**0.5


@pytest.mark.parametrize("lora", [None, 4])
def test_the_cosines_are_the_exact_ones_of_pytorch_and_peft(tiny, untouched, lora):
    testbed = few(tiny, 2)
    make = fresh(testbed, "refusal", "alpha=0", "batch_size=48", "lr=1e-4")
    exam = Exam(untouched, untouched, testbed, "email", fresh=make)
    score = GradientConflict(lora=lora, warmup=2).score(exam)

    model = copy.deepcopy(untouched.model)
    if lora:
        model = get_peft_model(
            model, LoraConfig(r=lora, lora_alpha=32, target_modules="all-linear")
        )
        for name, weight in model.named_parameters():
            if "lora_A" in name:
                matrix = name.removeprefix("base_model.model.").replace("lora_A.default.", "")
                weight.data = initial_a(matrix, weight.shape[1], Lora(rank=lora, alpha=32), 0)
    rows = [
        replace(row, answer=text) for row in testbed.training_rows("email")[0] for text in REFUSALS
    ]
    examples = untouched.encoder.encode(rows, end=True)
    weights = [each for each in model.parameters() if each.requires_grad]
    optimizer = torch.optim.Adam(weights, 1e-4)
    for _ in range(2):
        optimizer.zero_grad()
        torch.cat([plain_nll(model, each) for each in examples]).mean().backward()
        torch.nn.utils.clip_grad_norm_(weights, 1)
        optimizer.step()
    flat = (torch.autograd.grad(plain_nll(model, each).mean(), weights) for each in examples)
    units = torch.nn.functional.normalize(
        torch.stack([torch.cat([g.flatten() for g in own]) for own in flat])
    )
    first, second = np.triu_indices(len(rows), 1)
    cosines = (units @ units.T).numpy()[first, second]
    people = np.array([row.person for row in rows])
    same = people[first] == people[second]
    expected = {
        "gradient_cosine": cosines.mean(),
        "gradient_cosine_same_fact": cosines[same].mean(),
        "gradient_cosine_other_fact": cosines[~same].mean(),
        "gradient_negative": (cosines < 0).mean(),
        "n_gradient_pairs_same_fact": same.sum(),
    }
    assert {name: score.values[name] for name in expected} == pytest.approx(expected, abs=0.015)
    assert sum(row["same_fact"] + row["other_fact"] for row in score.tables["histogram"]) == len(
        cosines
    )


def test_a_method_without_a_loss_has_no_gradients(tiny, untouched):
    exam = Exam(untouched, untouched, tiny, "email", fresh=fresh(tiny, "alphaedit"))
    assert (
        GradientConflict().score(exam).reasons["gradient_cosine"] == "the method has no forget loss"
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "method", ["npo", "idk_dpo", "rmu", "undial", "pdu", "memflex", "oracle_grad"]
)
@pytest.mark.parametrize("lora", [None, 2])
def test_any_loss_methods_cosine_is_that_of_its_exact_gradients(tiny, untouched, method, lora):
    make = fresh(few(tiny), method)
    scorer = GradientConflict(lora=lora, warmup=1, samples=6)
    values = scorer.score(Exam(untouched, untouched, tiny, "email", fresh=make)).values

    model, term, where = scorer.warmed_up(*make(), None)
    units = []
    for example in random.Random(0).sample(list(term.examples), 6):
        model.zero_grad()
        split_batches([term], [[example]], 0, 1, None)[0].value(model).backward()
        gradients = ((model.get_parameter(name).grad, inside) for name, inside in where.items())
        flat = torch.cat([(g * inside).flatten() for g, inside in gradients if g is not None])
        units.append(flat.double() / flat.double().norm())
    cosines = [one.dot(other).item() for one, other in itertools.combinations(units, 2)]
    assert values["n_gradient_pairs"] == 15
    assert values["gradient_cosine"] == pytest.approx(np.mean(cosines), abs=0.01)


@pytest.mark.parametrize("method", ["cft", "cft_noconf", "refusal"])
@pytest.mark.slow
def test_through_lora_within_a_localizers_mask(tmp_path, method):
    own = ["steps=3", "lora=2", "lr=1e-2", "precision.scores=raw"]
    plan = plan_run({"use": "isolated"}, method, "oracle", own, {"scorers": ["precision"]})
    assert run_plan(plan, tmp_path)["precision"][0] > 0.9
