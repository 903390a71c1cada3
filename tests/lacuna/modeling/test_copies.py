"""Parked models hold no memory, and behave like any other."""

import copy

import pytest
import torch

from lacuna.modeling import copies
from lacuna.modeling.models import open_model
from tests.support.models.toys import toy_model

IDS = torch.tensor([[3, 1, 4, 1, 5]])


def held(model):
    """The bytes of its weights' storage, which for a parked weight is one number."""
    with torch._C.DisableTorchFunctionSubclass():
        return sum(each.untyped_storage().nbytes() for each in model.parameters())


@pytest.fixture
def stored(tmp_path):
    plain = toy_model("llama", tie_word_embeddings=True)
    plain.save_pretrained(tmp_path)
    return plain, open_model(tmp_path, "float32")


def test_a_model_takes_memory_only_once_it_is_used(stored):
    plain, model = stored
    tensors = len(list(plain.parameters()))
    assert (model.num_parameters(), model.dtype) == (plain.num_parameters(), torch.float32)
    assert held(model) == 4 * tensors
    assert torch.equal(model(IDS).logits, plain(IDS).logits)
    assert held(model) == held(plain)
    copies.offload(model)
    assert held(model) == 4 * tensors
    assert torch.equal(copy.deepcopy(model)(IDS).logits, plain(IDS).logits)


@torch.no_grad()
def test_an_edit_survives_parking_and_reaches_no_other_copy(stored, tmp_path):
    plain, model = stored
    twin = copies.duplicate(model)
    twin.model.norm.weight += 1e-6
    edited, third = twin(IDS).logits, copies.duplicate(twin)
    third.lm_head.weight.zero_()
    assert not third.model.embed_tokens.weight.any()  # they are still tied
    assert torch.equal(twin(IDS).logits, edited)
    assert torch.equal(twin.model.norm.weight, plain.model.norm.weight + 1e-6)
    for untouched in (model, open_model(tmp_path, "float32")):
        assert torch.equal(untouched(IDS).logits, plain(IDS).logits)


def test_a_discarded_model_refuses_to_run(stored):
    copies.discard(stored[1])
    with pytest.raises(RuntimeError, match="snapshot of an earlier training step"):
        stored[1](IDS)
