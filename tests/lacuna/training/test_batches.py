"""How batches are drawn and cut, and what a forward pass makes of them."""

from collections import Counter

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from lacuna.modeling.answers import predict
from lacuna.modeling.encoding import Example
from lacuna.modeling.masks import find_mlps, intersect, union
from lacuna.training.loss import Term, draw_batches, split_batches
from tests.support.models.toys import plain_nll, toy_examples, toy_model

FAMILIES = ["olmo", "olmo2", "olmo3", "llama", "gpt_neox", "gpt2", "mistral"]


def numbered(count, term):
    return [Example((term,), (number,)) for number in range(count)]


@settings(derandomize=True, deadline=None)
@given(
    sizes=st.lists(st.tuples(st.integers(1, 9), st.integers(1, 12)), min_size=1, max_size=3),
    ranks=st.integers(1, 5),
    micro_batch=st.none() | st.integers(1, 6),
    step=st.integers(0, 30),
)
def test_the_ranks_share_out_each_row_exactly_once(sizes, ranks, micro_batch, step):
    loss = [Term(numbered(count, term), size) for term, (count, size) in enumerate(sizes)]
    batches = draw_batches(loss, 0, step)
    shares = [split_batches(loss, batches, rank, ranks, micro_batch) for rank in range(ranks)]
    passes = [[e for s in each.slices for e in s.examples] for share in shares for each in share]
    assert Counter(e for each in passes for e in each) == Counter(e for b in batches for e in b)
    assert len({len(share) for share in shares}) == 1
    assert micro_batch is None or max(map(len, passes)) <= micro_batch


def test_every_epoch_holds_each_row_once_in_an_order_that_the_seed_decides():
    loss = [Term(numbered(12, 0), 8)]
    rows = [each for step in range(3) for each in draw_batches(loss, 0, step)[0]]
    assert Counter(rows[:12]) == Counter(rows[12:]) == Counter(loss[0].examples)
    assert rows[:12] != rows[12:]
    assert draw_batches(loss, 0, 1) == [rows[8:16]] != draw_batches(loss, 1, 1)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_padded_batch_equals_each_row_alone_in_the_ordinary_forward(family):
    model = toy_model(family, **{"num_key_value_heads": 1} if family == "mistral" else {})
    examples = toy_examples(6, 0)
    ours = predict(model, examples).nll
    plain = torch.cat([plain_nll(model, each) for each in examples])
    torch.testing.assert_close(ours, plain)
    gradients = [torch.autograd.grad(nll.sum(), list(model.parameters())) for nll in (ours, plain)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("family", ["olmo2", "gpt_neox", "gpt2"])
def test_a_neuron_is_one_slice_of_each_mlp_matrix(family):
    model = toy_model(family)
    mlps = find_mlps(model)
    assert [mlp.width for mlp in mlps] == [24, 24]
    for name, inside in mlps[0].mask(torch.arange(24) == 5).items():
        assert inside.expand_as(model.get_parameter(name)).sum() == 16


def test_masks_combine_as_sets_and_none_is_everything():
    first = {"a": torch.tensor([True, True, False]), "b": torch.tensor([True])}
    second = {"a": torch.tensor([False, True, False])}

    def listed(mask):
        return {name: inside.tolist() for name, inside in mask.items()}

    assert listed(intersect(first, second)) == {"a": [False, True, False]}
    assert listed(union([first, second])) == {"a": [True, True, False], "b": [True]}
    assert intersect(None, second) is second
    assert union([first, None]) is None
