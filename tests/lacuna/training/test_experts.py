"""Training stacked experts, with and without LoRA, against plain PyTorch."""

from functools import partial

import pytest
import torch
from torch.func import functional_call

from lacuna import Recipe, Term, fit
from lacuna.common.parallel import ParallelConfig
from lacuna.distributed.launch import launch
from lacuna.modeling.masks import block_matrices
from lacuna.training.lora import initial_a
from lacuna.training.recipe import Lora
from tests.support.models.families import family_model
from tests.support.models.toys import plain_nll, really_partitioned, toy_examples, weights_of

LORA, ROWS = Lora(rank=2, alpha=6), toy_examples(4, 0)
RECIPE = Recipe(lr=0.1, steps=2, optimizer="sgd", clip=None, lora=LORA)


def mask_of(model):
    """All of each gate and up projection, and half of each down projection."""
    experts = {name: w for name, w in block_matrices(model).items() if ".experts." in name}
    return {name: w > 0 if "down" in name else torch.tensor(True) for name, w in experts.items()}


def in_plain_pytorch(family):
    model, factors = family_model(family), {}
    mask, orient = mask_of(model), (lambda w: w.mT) if family == "gpt_oss" else (lambda w: w)
    for name in mask:
        experts, outputs, inputs = orient(model.get_parameter(name)).shape
        a, b = initial_a(name, inputs, LORA, 0, experts), torch.zeros(experts, outputs, 2)
        factors[name] = a.requires_grad_(), b.requires_grad_()

    def adapted():
        changes = {name: 3 * orient(b @ a) * mask[name] for name, (a, b) in factors.items()}
        return {name: model.get_parameter(name) + change for name, change in changes.items()}

    def run(**inputs):
        return functional_call(model, adapted(), kwargs=inputs)

    optimizer = torch.optim.SGD([factor for both in factors.values() for factor in both], 0.1)
    for _ in range(2):
        optimizer.zero_grad()
        torch.cat([plain_nll(run, row) for row in ROWS]).mean().backward()
        optimizer.step()
    return weights_of(model) | {name: w.detach().numpy() for name, w in adapted().items()}


def trained(family, emit=lambda _: None, **layout):
    model = family_model(family)
    with really_partitioned():
        fit(model, [Term(ROWS, 4)], RECIPE, mask_of(model), layout=ParallelConfig(**layout))
    emit(weights_of(model))
    return weights_of(model)


@pytest.mark.parametrize("layout", [{}, {"zero": 3, "activation_checkpointing": True}])
@pytest.mark.parametrize("family", ["qwen3_moe", "gpt_oss"])
def test_each_expert_has_its_own_adapter(family, layout):
    torch.testing.assert_close(trained(family, **layout), in_plain_pytorch(family))


@pytest.mark.slow
@pytest.mark.long
def test_two_ranks_under_zero_3_give_the_same_experts():
    found = []
    launch(partial(trained, "qwen3_moe", ranks=2, zero=3, micro_batch=1), 2, found.append)
    torch.testing.assert_close(found[0], in_plain_pytorch("qwen3_moe"))


def test_an_attack_on_16_bits_merges_the_experts_and_keeps_the_other_adapters_apart():
    model, start = (family_model("mixtral").bfloat16() for _ in range(2))
    fit(model, [Term(ROWS, 4)], RECIPE, merge=False)
    moved = {name for name, w in model.named_parameters() if not w.equal(start.get_parameter(name))}
    assert moved == mask_of(start).keys()
    assert model.model.layers[0].self_attn.q_proj.lora_b.any()


def test_experts_train_alone_under_zero_3():
    """No gradient then leaves the first block's mixture, which a backward hook would wait for."""
    model, plain = family_model("mixtral"), family_model("mixtral")
    mask, recipe = mask_of(plain), Recipe(lr=0.1, steps=1, optimizer="sgd", clip=None)
    with really_partitioned():
        fit(model, [Term(ROWS, 4)], recipe, mask, layout=ParallelConfig(zero=3))
    torch.cat([plain_nll(plain, row) for row in ROWS]).mean().backward()
    for name, inside in mask.items():
        plain.get_parameter(name).data -= 0.1 * plain.get_parameter(name).grad * inside
    torch.testing.assert_close(weights_of(model), weights_of(plain))
