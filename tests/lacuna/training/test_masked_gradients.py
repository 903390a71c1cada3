"""Masks of whole rows and columns, whose gradients are computed in part, against plain PyTorch."""

import pytest
import torch

from lacuna import Recipe, Term, fit
from lacuna.common.errors import Diverged
from lacuna.common.parallel import ParallelConfig
from lacuna.modeling.masks import find_mlps
from lacuna.training import masked_gradients
from tests.support.models.toys import plain_nll, toy_examples, toy_model, weights_of


def neurons(model, start):
    chosen = torch.arange(24) % 4 == start
    return {name: part for mlp in find_mlps(model) for name, part in mlp.mask(chosen).items()}


@pytest.mark.parametrize("layout", [{}, {"micro_batch": 1, "activation_checkpointing": True}])
@pytest.mark.parametrize("family", ["llama", "gpt_neox", "phi3"])
def test_the_update_is_that_of_whole_gradients_masked_afterwards(family, layout, monkeypatch):
    model, plain, shapes = toy_model(family), toy_model(family), set()
    everything = {name: torch.tensor(True) for name, _ in model.named_parameters()}
    masks = [neurons(model, 0), everything, neurons(model, 1)]
    loss = [Term(toy_examples(3, seed), 3, where=mask) for seed, mask in enumerate(masks)]
    optimizer = torch.optim.SGD(plain.parameters(), 0.1)
    for _ in range(2):
        sums = {name: torch.zeros_like(weight) for name, weight in plain.named_parameters()}
        for term in loss:
            plain.zero_grad()
            torch.cat([plain_nll(plain, row) for row in term.examples]).mean().backward()
            for name, inside in term.where.items():
                sums[name] += plain.get_parameter(name).grad * inside
        for name, weight in plain.named_parameters():
            weight.grad = sums[name]
        torch.nn.utils.clip_grad_norm_(plain.parameters(), 1)
        optimizer.step()
    linear = masked_gradients.linear
    monkeypatch.setattr(
        masked_gradients, "linear", lambda a, b: shapes.add((len(a), len(b))) or linear(a, b)
    )
    fit(model, loss, Recipe(lr=0.1, steps=2, optimizer="sgd"), layout=ParallelConfig(**layout))
    torch.testing.assert_close(weights_of(model), weights_of(plain), atol=1e-6, rtol=0)
    assert (16, 6) in shapes  # the gradient of a quarter of the down projection's columns


def test_a_gradient_that_is_not_finite_is_noticed():
    model = toy_model("llama")
    term = Term(toy_examples(2, 0), 2, lambda answers: (answers.nll * 0).sqrt().sum())
    with pytest.raises(Diverged, match="a gradient is not finite"):
        fit(model, [term], Recipe(lr=0.1, steps=1), neurons(model, 0))
