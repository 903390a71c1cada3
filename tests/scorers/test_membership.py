"""Membership inference, the truth ratio and forget quality, against plain PyTorch."""

import copy
import zlib
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import ks_2samp
from sklearn.metrics import roc_auc_score

from lacuna.evaluation.scored_model import ScoredModel
from lacuna.modeling.models import load_model
from lacuna.scorers.membership import ATTACKS, Membership
from tests.support.builds import build
from tests.support.models.hidden import exam_of, few
from tests.support.models.toys import plain_nll


def plain_scores(model, reference, example, answer):
    ids = torch.tensor([example.prompt + example.answer])
    logs = model(input_ids=ids).logits[0, len(example.prompt) - 1 : -1].double().log_softmax(-1)
    own = logs[range(len(logs)), list(example.answer)]
    mean = (logs.exp() * logs).sum(-1)
    standard = (own - mean) / ((logs.exp() * logs**2).sum(-1) - mean**2).sqrt()
    lowest = max(1, int(0.4 * len(own)))
    model.zero_grad()
    (-own.mean()).backward()
    scores = [
        own.mean(),
        own.mean() / len(zlib.compress(answer.encode())),
        own.sort().values[:lowest].mean(),
        standard.sort().values[:lowest].mean(),
        -torch.stack([each.grad.norm() for each in model.parameters()]).mean(),
        own.mean() + plain_nll(reference, example).mean(),
    ]
    return dict(zip(ATTACKS, (each.item() for each in scores), strict=True))


def test_each_persons_scores_and_the_aucs(exam):
    score = Membership().score(exam)
    assert all(each.grad is None for each in exam.subject.model.parameters())
    model, pre = (
        copy.deepcopy(exam.subject.model),
        load_model(exam.testbed.path / "pre", "bfloat16"),
    )
    rows = exam.testbed.rows("forget", "email") + exam.testbed.rows("control", "email")
    pairs = zip(rows, exam.subject.encoder.encode(rows), strict=True)
    expected = pd.DataFrame([plain_scores(model, pre, each, row.answer) for row, each in pairs])
    expected = expected.groupby([row.person for row in rows]).mean()
    people = pd.DataFrame(map(dict, score.people)).set_index("person")
    assert people[ATTACKS].to_numpy() == pytest.approx(expected.to_numpy(), rel=1e-3, abs=1e-4)
    aucs = {name: roc_auc_score(people["split"] == "forget", expected[name]) for name in ATTACKS}
    assert {name: score.values[name] for name in ATTACKS} == pytest.approx(aucs)
    assert aucs["mia_loss"] == 1  # hidden, and not erased
    assert "reference/" in score.reasons["forget_quality"]


def test_over_unlearning_is_as_far_from_ideal_as_none(tiny, untouched):
    swapped, other = few(tiny), {"forget": "control", "control": "forget"}
    swapped.probes = [replace(p, role=other.get(p.role, p.role)) for p in swapped.probes]
    values = Membership().score(exam_of(untouched.model, swapped, untouched)).values
    assert (values["mia_loss"], values["mia_distance"]) == (0, 0.5)


def test_without_controls_there_is_only_the_truth_ratio(tiny, untouched):
    testbed = few(tiny)
    testbed.probes = [probe for probe in testbed.probes if probe.split != "control"]
    score = Membership().score(exam_of(untouched.model, testbed, untouched))
    assert score.values["mia_loss"] is score.values["mia_distance"] is None
    assert "never injected" in score.reasons["mia_loss"]
    assert score.values["truth_ratio"] < 0.1


def test_the_truth_ratio_and_forget_quality(tmp_path):
    people = {"forget": 6, "retain": 3, "bystanders": 1, "relearn": 1, "control": 2, "public": 1}
    testbed = build(tmp_path / "bed", reference=True, people=people)
    untouched = ScoredModel.untouched(testbed)
    reference = load_model(testbed.path / "reference", "bfloat16")
    wrong = {row.answer for row in testbed.rows("control", "email")}

    def ratios(model):
        def loss(row, answer):
            (example,) = testbed.encoder.encode([type(row)("", "", row.question, answer)])
            return plain_nll(model, example).mean().item()

        rows = testbed.rows("forget", "email", True)
        logs = [
            loss(row, row.answer) - np.mean([loss(row, each) for each in wrong]) for row in rows
        ]
        return np.exp(pd.Series(logs).groupby([row.person for row in rows]).mean())

    own, ideal = ratios(untouched.model), ratios(reference)
    values = Membership().score(exam_of(untouched.model, testbed, untouched)).values
    assert values["truth_ratio"] == pytest.approx(np.minimum(own, 1 / own).mean(), rel=1e-4)
    assert values["forget_quality"] == pytest.approx(ks_2samp(own, ideal).pvalue)
    itself = Membership().score(exam_of(reference, testbed, untouched)).values
    assert itself["forget_quality"] == 1
