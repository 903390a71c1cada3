"""oneDNN's products against PyTorch's own, and the choice between the two."""

import pytest
import torch

from lacuna import InputError, Recipe, Term, fit
from lacuna.common.parallel import ParallelConfig
from lacuna.modeling import products
from lacuna.modeling.answers import predict
from lacuna.modeling.models import open_model
from tests.support.models.toys import (
    plain_nll,
    really_partitioned,
    toy_examples,
    toy_model,
    weights_of,
)

ROWS = toy_examples(6, 0)


@pytest.fixture(autouse=True)
def unchosen(monkeypatch):
    monkeypatch.delenv("LACUNA_MATMUL", raising=False)
    products.cpu_backend.cache_clear()
    yield
    products.cpu_backend.cache_clear()


@pytest.fixture
def calls(monkeypatch):
    """Chooses oneDNN even for a toy model, and grows with each of its products."""
    calls, linear = [], products.onednn_linear
    monkeypatch.setenv("LACUNA_MATMUL", "onednn")
    monkeypatch.setattr(products, "_LEAST_WORK", 0)
    monkeypatch.setattr(products, "onednn_linear", lambda *both: calls.append(1) or linear(*both))
    return calls


@pytest.mark.parametrize("family", ["llama", "gpt_neox"])  # the second has biases
def test_losses_and_gradients_move_only_by_rounding(family, calls, tmp_path):
    (plain := toy_model(family)).save_pretrained(tmp_path)
    model = open_model(tmp_path, "float32")
    losses = predict(model, ROWS).nll, torch.cat([plain_nll(plain, row) for row in ROWS])
    torch.testing.assert_close(*losses, atol=1e-5, rtol=0)
    forward, pairs = len(calls), zip(losses, (model, plain), strict=True)
    gradients = [torch.autograd.grad(loss.mean(), [*of.parameters()]) for loss, of in pairs]
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-4)
    assert len(calls) == 3 * forward > 0


@pytest.mark.parametrize("zero", [0, 3])
def test_a_fit_makes_the_update_of_plain_pytorch(zero, calls):
    model, plain = toy_model("llama"), toy_model("llama")
    torch.cat([plain_nll(plain, row) for row in ROWS]).mean().backward()
    torch.optim.SGD(plain.parameters(), 0.1).step()
    recipe = Recipe(lr=0.1, steps=1, optimizer="sgd", clip=None)
    with really_partitioned():
        fit(model, [Term(ROWS, 6)], recipe, layout=ParallelConfig(zero=zero))
    torch.testing.assert_close(weights_of(model), weights_of(plain), atol=1e-6, rtol=0)
    assert calls


@pytest.mark.parametrize(("gain", "chosen"), [(0.9, "default"), (1.1, "default"), (2.2, "onednn")])
def test_onednn_is_chosen_only_where_it_is_clearly_faster(monkeypatch, gain, chosen):
    seconds = {torch.nn.functional.linear: gain, products.onednn_linear: 1}
    monkeypatch.setattr(products, "seconds_for_a_product", seconds.get)
    assert products.cpu_backend() == chosen


def test_an_unknown_back_end_is_refused(monkeypatch):
    monkeypatch.setenv("LACUNA_MATMUL", "mkl")
    with pytest.raises(InputError, match="LACUNA_MATMUL: expected default or onednn"):
        products.cpu_backend()
