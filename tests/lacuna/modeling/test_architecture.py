"""The parts of each family of models, against lists made by hand and against what they compute."""

import copy

import pytest
import torch

from lacuna.common.errors import InputError
from lacuna.evaluation.mask_noise import chance_margin
from lacuna.methods.undo import xavier
from lacuna.modeling.families import Architecture
from lacuna.modeling.masks import GroupMask
from lacuna.scorers.attacks.quantize import Quantize, round_trip
from tests.support.models.families import SETTINGS, family_model

_QKVO, _GATED = "q_proj k_proj v_proj o_proj", "gate_proj up_proj down_proj"
FIRST_BLOCK = {
    "llama": (_QKVO, _GATED, [(24,)]),
    "gpt2": ("c_attn c_proj", "c_fc c_proj", [(24,)]),
    "opt": ("k_proj v_proj q_proj out_proj", "fc1 fc2", [(24,)]),
    "mixtral": (_QKVO, "gate_up_proj down_proj", [(4, 24)]),
    "gpt_oss": (_QKVO, "gate_up_proj down_proj", [(4, 24)]),
    "qwen3_next": (
        "in_proj_qkvz in_proj_ba out_proj",
        f"gate_up_proj down_proj {_GATED}",
        [(4, 8), (12,)],
    ),
    "granitemoehybrid": (
        "in_proj out_proj",
        "gate_up_proj down_proj input_linear output_linear",
        [(4, 24), (12,)],
    ),
    "lfm2": ("in_proj out_proj", "w1 w3 w2", [(24,)]),
}


@pytest.mark.parametrize("family", FIRST_BLOCK)
def test_a_block_has_these_matrices_and_no_router_bias_or_kernel(family):
    found = Architecture(family_model(family))

    def listed(names):
        own = (name for name in names if name.startswith(found.blocks[0]))
        return " ".join(name.removesuffix(".weight").rpartition(".")[2] for name in own)

    others = [name for name in found.matrices if name not in found.attention]
    shapes = [mlp.shape for mlp in found.mlps_of(0)]
    assert (listed(found.attention), listed(others), shapes) == FIRST_BLOCK[family]


def test_a_model_without_mlps_says_so():
    with pytest.raises(InputError, match="MambaForCausalLM has no MLP"):
        Architecture(family_model("mamba")).mlps_of(0)


@pytest.mark.parametrize("family", sorted(SETTINGS.keys() - {"mamba", "rwkv"}))
@torch.no_grad()
def test_what_enters_a_neuron_matters_only_while_it_has_a_way_out(family):
    model, ids = family_model(family), torch.arange(1, 20)[None]

    def changed(start, change, mask):
        new = copy.deepcopy(start)
        for name, inside in mask.items():
            weight = new.get_parameter(name)
            weight.copy_(change(weight).where(inside, weight))
        return new

    for mlp in Architecture(model).mlps:
        chosen = torch.rand(mlp.width) < 0.5
        into = mlp.mask(chosen)
        for name, inside in into.items():
            counts = mlp.fold(name, inside.expand_as(model.get_parameter(name)).int())
            assert torch.equal(counts > 0, chosen)
        cut = changed(model, torch.zeros_like, {mlp.down_projection: into.pop(mlp.down_projection)})
        torch.testing.assert_close(changed(cut, torch.randn_like, into)(ids)[0], cut(ids)[0])
        assert not torch.allclose(changed(model, torch.randn_like, into)(ids)[0], model(ids)[0])


@pytest.mark.parametrize("family", ["mixtral", "gpt_oss"])
def test_the_noise_floor_counts_the_neurons_of_all_experts(family):
    model = family_model(family)
    mlp, groups = Architecture(model).mlps[0], torch.randint(3, (96,), dtype=torch.uint8)
    bits = {
        name: part.expand_as(model.get_parameter(name)) for name, part in mlp.mask(groups).items()
    }
    inside = int((groups == 1).sum())
    mann_whitney = (1 / inside + 1 / (96 - inside)) / 12
    assert chance_margin(bits, GroupMask(bits, [0])) == pytest.approx(2 * mann_whitney**0.5)


def test_each_expert_is_quantised_along_its_inputs_and_the_router_is_not():
    model = family_model("gpt_oss")
    before, after = (m.model.layers[0].mlp for m in (model, Quantize().quantized(model, "int4")))
    for expert, rounded in zip(before.experts.down_proj, after.experts.down_proj, strict=True):
        assert torch.equal(rounded, round_trip(expert.T, "int4", 64).T)
    assert torch.equal(before.router.weight, after.router.weight)


def test_each_expert_gets_the_noise_of_a_matrix_of_its_size():
    noise = xavier("down_proj", torch.empty(8, 16, 24), 0, of_experts=True)
    assert noise.abs().amax((1, 2)).tolist() == pytest.approx([(6 / 40) ** 0.5] * 8, rel=0.05)
