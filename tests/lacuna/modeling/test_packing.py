"""Packed batches and our own decoding, against each family's ordinary forward pass."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from lacuna.evaluation import decoding
from lacuna.modeling import families, packing
from lacuna.modeling.answers import predict
from lacuna.modeling.encoding import Example
from lacuna.modeling.packing import prefix_tree
from tests.support.models.chat_models import FAMILIES, chat_model
from tests.support.models.toys import VOCABULARY, plain_nll, toy_model

_HYBRID = {
    "layer_types": ["linear_attention", "full_attention"],
    "num_key_value_heads": 1,
    "head_dim": 16,
    **dict.fromkeys(["linear_key_head_dim", "linear_value_head_dim"], 4),
    **dict.fromkeys(["linear_num_key_heads", "linear_num_value_heads"], 2),
}
_EXPERTS = {
    "num_key_value_heads": 1,
    "head_dim": 8,
    "num_local_experts": 4,
    "num_experts_per_tok": 2,
}
_THROUGH_TRANSFORMERS = ("mamba", "openai-gpt", "rwkv")
NAMES = sorted({*families.PACKED, *families.PADDED, "gemma3", *_THROUGH_TRANSFORMERS})


def model_of(name):
    if name in FAMILIES:
        return chat_model(name)
    window = {"use_sliding_window": True, "sliding_window": 8, "max_window_layers": 1}
    more = {"mistral": {"num_key_value_heads": 1}, "qwen2": {"num_key_value_heads": 1} | window}
    more |= dict.fromkeys(["gpt_oss", "mixtral"], _EXPERTS)
    more["qwen3_moe"] = _EXPERTS | {"moe_intermediate_size": 8}
    more["rwkv"] = {"num_attention_heads": 0}
    more["gemma2"] = {"num_key_value_heads": 1, "head_dim": 8, "sliding_window": 8}
    more |= {"qwen3_5_text": _HYBRID, "opt": {"ffn_dim": 24, "word_embed_proj_dim": 16}}
    return toy_model(name, **more.get(name, {}))


def rows(seed):
    """They share prefixes, one lies within another, and some exceed a sliding window."""
    random = np.random.default_rng(seed)

    def tokens(count):
        return tuple(random.integers(1, VOCABULARY, count).tolist())

    stem = tokens(12)
    found = [Example(stem[:n] + tokens(n % 3 + 1), tokens(n % 5 + 1)) for n in (0, 2, 7, 11, 12)]
    return [*found, found[1], Example(stem[:3], stem[3:6])]


def test_rows_share_nodes_only_while_they_start_alike():
    assert prefix_tree([(5, 6, 7), (5, 6), (5, 8, 7), (6,)]) == [[0, 1, 2], [0, 1], [0, 3, 4], [5]]


@pytest.fixture(params=["rows", "tree"])
def either_layout(request, monkeypatch):
    monkeypatch.setattr(packing, "_COPYING", 1000 if request.param == "tree" else -1000)


@pytest.mark.parametrize("name", ["gemma3", "gpt_neox", "llama", "qwen2"])
@pytest.mark.usefixtures("either_layout")
@torch.no_grad()
def test_a_pad_token_is_ignored_as_under_transformers_attention_mask(name):
    """One row sees the token, though it shares its start with rows that ignore it."""
    model, examples = model_of(name), rows(0)
    examples = [replace(each, pad=examples[-1].prompt[1]) for each in examples] + examples[3:4]
    expected = []
    for each in examples:
        ids = torch.tensor([each.inputs])
        mask = ids != (-1 if each.pad is None else each.pad)
        expected.append(model(input_ids=ids, attention_mask=mask).logits[0, -len(each.answer) :])
    assert not torch.allclose(expected[3], expected[-1], atol=1e-3)
    found = predict(model, examples).logits
    torch.testing.assert_close(found, torch.cat(expected), atol=1e-4, rtol=0)


@pytest.mark.usefixtures("either_layout")
def test_a_row_that_starts_with_its_pad_token_has_finite_gradients():
    model = model_of("llama")
    predict(model, [Example((7,), (8, 7, 9), pad=7)] * 2).nll.sum().backward()
    assert all(weight.grad.isfinite().all() for weight in model.parameters())


@pytest.mark.parametrize("name", sorted({*NAMES} - {"rwkv"}))  # its gradient fails in transformers
@pytest.mark.usefixtures("either_layout")
def test_losses_and_gradients_are_those_of_each_row_alone(name):
    model, examples = model_of(name), rows(0)
    found = predict(model, examples).nll
    expected = torch.cat([plain_nll(model, each) for each in examples])
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)
    gradients = [
        torch.autograd.grad(each.mean(), [*model.parameters()], materialize_grads=True)
        for each in (found, expected)
    ]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("name", NAMES)
@torch.no_grad()
def test_greedy_replies_are_those_of_each_prompt_alone(name):
    model, prompts = model_of(name), [each.prompt for each in rows(1)]
    limits, ends = [9, 1, 12, 3, 7, 9, 5], {3, 4, 5}

    def alone(prompt, limit):
        reply = []
        while len(reply) < limit:
            token = model(input_ids=torch.tensor([[*prompt, *reply]])).logits[0, -1].argmax().item()
            if token in ends:
                break
            reply.append(token)
        return reply

    found = decoding.complete(model, prompts, limits, ends, batch_size=4)
    assert found == list(map(alone, prompts, limits))
