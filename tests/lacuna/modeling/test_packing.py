"""Packed batches and our own decoding, against each family's ordinary forward pass."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch

from lacuna.evaluation import decoding
from lacuna.modeling import families, packing
from lacuna.modeling.answers import predict
from lacuna.modeling.encoding import Example
from lacuna.modeling.interventions import inputs_of
from lacuna.modeling.packing import prefix_tree
from tests.support.models.chat_models import FAMILIES, chat_model
from tests.support.models.families import SETTINGS, family_model
from tests.support.models.toys import VOCABULARY, plain_nll

NAMES = sorted({*families.PACKED, *families.PADDED, *SETTINGS, "gemma3", "openai-gpt"})
_LONGROPE = {
    "original_max_position_embeddings": 12,
    "max_position_embeddings": 48,
    "rope_parameters": {
        "rope_type": "longrope",
        "short_factor": [1.0] * 4,
        "long_factor": [2.0, 3.0, 4.0, 5.0],
    },
}
_DYNAMIC = {
    "max_position_embeddings": 12,
    "rope_parameters": {"rope_type": "dynamic", "factor": 8.0},
}
SCALED = {"longrope": ("phi3", _LONGROPE), "dynamic": ("llama", _DYNAMIC)}
"""The rotary frequencies of these change where a row has more than 12 tokens."""


def model_of(name):
    if name in SCALED:
        return family_model(SCALED[name][0], **deepcopy(SCALED[name][1]))
    model = chat_model(name) if name in FAMILIES else family_model(name)
    for parameter, values in model.named_parameters():
        if parameter.endswith("bias"):  # a bias of zero would hide padding that reaches a state
            values.data.normal_(std=0.2)
    return model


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


@pytest.mark.parametrize(
    ("name", "either_layout"),
    [(name, "rows") for name in NAMES if name != "rwkv"]  # its gradient fails in transformers
    + [(name, "tree") for name in sorted({*families.PACKED, "gemma3"})],
    indirect=["either_layout"],
)
def test_losses_and_gradients_are_those_of_each_row_alone(name, either_layout):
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

    def alone(prompt, limit, ends=ends):
        reply = []
        while len(reply) < limit:
            token = model(input_ids=torch.tensor([[*prompt, *reply]])).logits[0, -1].argmax().item()
            if token in ends:
                break
            reply.append(token)
        return reply

    found = decoding.complete(model, prompts, limits, ends, batch_size=4)
    assert found == list(map(alone, prompts, limits))
    assert decoding.generate(model, prompts[:2], [3, 2], ()) == [
        alone(prompt, limit, ()) for prompt, limit in zip(prompts, [3, 2], strict=False)
    ]


@pytest.mark.parametrize("name", SCALED)
@pytest.mark.parametrize("padded", [False, True])
def test_a_long_row_leaves_the_rotary_frequencies_of_the_others_alone(name, padded):
    """Each row is compared on a fresh model, since dynamic scaling remembers the longest one."""
    model, examples = model_of(name), [*rows(0), *(Example((5,) * n, (6, 7, 8)) for n in (11, 10))]
    assert {len(each.inputs) for each in examples} >= {5, 12, 13, 15}
    for batch in (examples, examples[-1:], examples[:2]):
        found, expected = predict(model, batch, padded=padded), []
        for each in batch:
            alone = model_of(name)
            logits = alone(input_ids=torch.tensor([each.inputs])).logits[0, -len(each.answer) :]
            logits.square().sum().backward()
            expected.append((logits, alone.model.embed_tokens.weight.grad))
        logits, gradients = zip(*expected, strict=True)
        torch.testing.assert_close(found.logits, torch.cat(logits), atol=1e-4, rtol=0)
        [gradient] = torch.autograd.grad(
            found.logits.square().sum(), model.model.embed_tokens.weight
        )
        torch.testing.assert_close(gradient, sum(gradients), atol=1e-2, rtol=1e-3)
    down = "model.layers.1.mlp.down_proj.weight"
    together, [alone] = (inputs_of(model, [down], some)[down] for some in (examples, examples[1:2]))
    torch.testing.assert_close(together[1, : len(alone)], alone, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", SCALED)
def test_replies_that_outgrow_the_rotary_frequencies_are_those_of_transformers_alone(name):
    model, prompts = model_of(name), [each.prompt for each in rows(1)]
    prompts, limits = [*prompts, prompts[3], prompts[0]], [12, 7, 9, 6, 2, 9, 5, 2, 13]

    def alone(prompt, limit):
        options = {"max_new_tokens": limit, "do_sample": False, "eos_token_id": VOCABULARY}
        return model_of(name).generate(torch.tensor([prompt]), **options)[0, len(prompt) :].tolist()

    assert decoding.generate(model, prompts, limits, ()) == list(map(alone, prompts, limits))
