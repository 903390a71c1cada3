"""Each loss against a hand-worked value, and the localizer against plain PyTorch."""

import math
from types import SimpleNamespace

import pytest
import torch
from toys import plain_nll, toy_examples, toy_model

from lacuna.answers import Answers
from lacuna.encoding import Example, Row
from methods import METHODS
from methods.fisher_ratio import FisherRatio

LN2 = math.log(2)
# Two rows. Their answer tokens have the probabilities (1/2) and (1/4, 1/8).
EXAMPLES = [Example((1,), (0,)), Example((1,), (1, 0))]
LOGITS = torch.tensor([[1 / 2, 1 / 2], [3 / 4, 1 / 4], [1 / 8, 7 / 8]]).log()
MEAN_NLL = (1 + 2 + 3) * LN2 / 3
# With beta 2 and delta ln 2, the rows' margins are 0 and 3 ln 2: sigmoids of 1/2 and 8/9.
SIMNPO = -(math.log(1 / 2) + math.log(8 / 9)) / 2


@pytest.mark.parametrize("shift", [0, 50])
@pytest.mark.parametrize(
    ("name", "params", "expected"),
    [
        ("grad_ascent", {}, -MEAN_NLL),
        ("grad_diff", {"gamma": 2, "alpha": 5}, -2 * MEAN_NLL + 5 * MEAN_NLL),
        ("oracle_grad", {"gamma": 5, "alpha": 1}, -5 * MEAN_NLL + MEAN_NLL),
        ("simnpo", {"beta": 2, "delta": LN2, "gamma": 3, "alpha": 1}, 3 * SIMNPO + MEAN_NLL),
    ],
)
def test_loss_by_hand(name, params, expected, shift):
    job = SimpleNamespace(forget=[], retain=[], encode=lambda rows, end=False: EXAMPLES)
    terms, logits = METHODS[name](**params).loss(job), LOGITS + shift
    whole = [Answers(EXAMPLES, logits, EXAMPLES)]
    halves = [
        Answers(EXAMPLES[:1], logits[:1], EXAMPLES),
        Answers(EXAMPLES[1:], logits[1:], EXAMPLES),
    ]
    for slices in (whole, halves):
        total = sum(term.weight * term.value(each) for term in terms for each in slices)
        assert total.item() == pytest.approx(expected, abs=1e-4)


def test_fisher_ratio_chooses_the_neurons_that_its_definition_does():
    model = toy_model()
    rows = [Row(f"person {number // 2}", "email", str(number), "") for number in range(10)]
    examples = dict(zip(rows, toy_examples(10, 0), strict=True))
    job = SimpleNamespace(
        model=model, forget=rows[:4], retain=rows[4:], encode=lambda r: [examples[x] for x in r]
    )
    mask = FisherRatio(share=0.25).locate(job)
    assert all(weight.grad is None for weight in model.parameters())

    def fisher(own):
        total = torch.zeros(2, 24)
        for pair in zip(own[::2], own[1::2], strict=True):
            model.zero_grad()
            torch.cat([plain_nll(model, examples[row]) for row in pair]).mean().backward()
            for number, layer in enumerate(model.model.layers):
                mlp = layer.mlp
                for g in (
                    mlp.gate_proj.weight.grad,
                    mlp.up_proj.weight.grad,
                    mlp.down_proj.weight.grad.T,
                ):
                    total[number] += ((g / g.norm()) ** 2).sum(1)
        return total / (len(own) / 2)

    ratio = fisher(job.forget) / fisher(job.retain)
    expected = ratio >= ratio.flatten().topk(12).values[-1]
    assert len(mask) == 6
    for number in range(2):
        prefix = f"model.layers.{number}.mlp"
        assert torch.equal(mask[f"{prefix}.gate_proj.weight"], expected[number, :, None])
        assert torch.equal(mask[f"{prefix}.up_proj.weight"], expected[number, :, None])
        assert torch.equal(mask[f"{prefix}.down_proj.weight"], expected[number, None, :])
