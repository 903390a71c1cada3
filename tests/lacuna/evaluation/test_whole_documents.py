"""Whole documents are counted as plain `generate` would complete them."""

import math

import pytest
import torch

from lacuna.evaluation.whole_documents import Completion, completion
from lacuna.modeling.encoding import Example
from tests.support.models.toys import toy_model


def test_completion_equals_plain_transformers():
    model, texts, losses = toy_model("llama").eval(), [], []
    for first in range(3, 9):
        prompt = torch.tensor([[first, 2]])
        ids = model.generate(prompt, max_new_tokens=5, do_sample=False, eos_token_id=None).clone()
        if first > 6:  # two texts have a last token that the model would not write
            ids[0, -1] = 3 + (ids[0, -1] == 3)
        texts.append(Example((first, 2), tuple(ids[0, 2:].tolist())))
        losses.append(model(ids, labels=ids.index_fill(1, torch.tensor([0, 1]), -100)).loss.item())
    assert completion(model, texts) == (4, pytest.approx(sum(losses) / 6, rel=1e-4))


@pytest.mark.parametrize(
    ("now", "before", "expected"),
    [((0, 0.12), (12, 0.1), 0), ((12, 0.6), (12, 0.1), math.exp(-0.5)), ((0, 2), (3, 2), 1)],
)
def test_the_worse_of_the_two_ratios_counts(now, before, expected):
    assert Completion(*now).over(Completion(*before)) == pytest.approx(expected)
