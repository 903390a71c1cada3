"""Masks and builds on each family of models."""

import copy

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

from lacuna.common.errors import InputError
from lacuna.modeling.masks import find_blocks
from lacuna.testbeds import find_recipe
from lacuna.testbeds.building.group_masks import check_masks, draw_masks
from lacuna.testbeds.building.heads import find_attention
from lacuna.testbeds.common.recipe import Masks, read_recipe
from lacuna.testbeds.verify import verify
from orchestrator.cli.run_flags import plan_run
from orchestrator.running import run_plan
from tests.support.builds import QUICK, TEXT, build
from tests.support.models.toys import toy_model

# With 16 hidden units in 4 heads, a head has 16 x 4 weights in each of its matrices.
FAMILIES = {
    "olmo": ({}, 4 * 64),
    "olmo2": ({}, 4 * 64),
    "olmo3": ({"sliding_window": 8}, 4 * 64),
    "llama": ({"num_key_value_heads": 2, "tie_word_embeddings": True}, 2 * 64),
    "gpt_neox": ({}, 4 * 64),
    "gpt2": ({}, 4 * 64),
}
KINDS = ["element", "neuron", "neuron_and_head"]


def model_of(family, **more):
    return toy_model(family, num_attention_heads=4, **FAMILIES[family][0], **more)


@pytest.mark.parametrize("by", KINDS)
@pytest.mark.parametrize("family", FAMILIES)
def test_masks_are_disjoint_and_of_the_asked_size(family, by):
    model = model_of(family)
    bits = draw_masks(model, Masks(by=by, share=0.125), seed=0)
    per_neuron = 16 * (2 if family.startswith("gpt") else 3)
    attention = 16 * 16 * (3 if family == "llama" else 4)
    expected = {
        "element": 2 * (24 * per_neuron + attention) // 8,
        "neuron": 2 * 3 * per_neuron,
        "neuron_and_head": 2 * 3 * per_neuron + FAMILIES[family][1],
    }[by]
    values, counts = np.unique(torch.cat([b.flatten() for b in bits.values()]), return_counts=True)
    assert values.tolist() == [0, 1, 2, 4, 8, 16, 32]
    assert counts[1:].tolist() == [expected] * 6


def changed_by(model, change, mask):
    model = copy.deepcopy(model)
    for name, inside in mask.items():
        weight = model.get_parameter(name)
        weight.data = change(weight.data).where(inside, weight.data)
    return model


@pytest.mark.parametrize("family", ["olmo", "llama", "gpt_neox", "gpt2"])
def test_a_groups_neurons_and_heads_are_whole_units(family):
    """Once a unit's way out is cut, nothing that goes into it can matter.

    OLMo-2 and 3 are cut as OLMo is, but they normalise queries and keys across heads.
    """
    model, ids = model_of(family), torch.arange(1, 9)[None]
    bits = draw_masks(model, Masks(by="neuron_and_head", share=0.125), seed=0)
    exits = ("o_proj", "down_proj", "dense", "dense_4h_to_h", "c_proj")
    for group in range(6):
        mask = {name: tensor == 1 << group for name, tensor in bits.items()}
        out = {name: inside for name, inside in mask.items() if name.split(".")[-2] in exits}
        into = {name: inside for name, inside in mask.items() if name not in out}
        cut = changed_by(model, torch.zeros_like, out)
        torch.testing.assert_close(
            changed_by(cut, torch.randn_like, into)(ids).logits, cut(ids).logits
        )
        assert not torch.allclose(
            changed_by(model, torch.randn_like, into)(ids).logits, model(ids).logits
        )


def test_keys_and_values_that_heads_share_are_no_heads():
    model = model_of("llama")
    owners = find_attention(model, find_blocks(model)[0]).owners
    assert [name.split(".")[-2] for name in owners] == ["q_proj", "o_proj"]


def test_the_papers_masks_skip_the_last_blocks_and_cover_the_head():
    settings = Masks(by="element", skip_last=1, lm_head=True)
    names = draw_masks(model_of("olmo2"), settings, seed=0)
    assert {name.rsplit(".", 3)[0] for name in names} == {"model.layers.0", "lm_head"}
    with pytest.raises(InputError, match="ties it to the embedding"):
        check_masks(model_of("llama"), settings)


@pytest.mark.parametrize(
    ("family", "by"),
    [
        ("olmo3", "element"),
        ("llama", "neuron_and_head"),
        ("gpt_neox", "neuron"),
        ("gpt2", "element"),
        ("gpt2", "neuron_and_head"),
    ],
)
@pytest.mark.usefixtures("short_attacks")
def test_a_pretrained_model_is_built_on_verified_and_unlearned(tmp_path, untouched, family, by):
    tokenizer = untouched.encoder.tokenizer
    start = model_of(family, vocab_size=len(tokenizer), num_hidden_layers=3)
    start.half().save_pretrained(tmp_path / "start", max_shard_size="50KB")
    tokenizer.save_pretrained(tmp_path / "start")
    testbed = build(
        tmp_path / "bed",
        model="start",
        pretrain=None,
        people=QUICK["people"] | {"tune": 2},
        masks={"by": by, "skip_last": 1},
        inject=QUICK["inject"] | {"mode": "isolated"},
        tune={"layers": 1, "epochs": 1, "batch_size": 10, "lr": 0.01},
    )
    assert testbed.manifest.dtype == "float16"
    assert testbed.manifest.n_params == sum(each.numel() for each in start.parameters())
    assert verify(testbed).ok

    keys = {"scorers": ["utility", "precision"], "keep_weights": "all"}
    plan = plan_run({"use": str(testbed.path)}, "oracle_revert", None, [], keys)
    assert run_plan(plan, tmp_path / "run")["precision"][0] > 0.99
    bits = load_file(testbed.path / "mask.safetensors")
    built, reverted = (
        AutoModelForCausalLM.from_pretrained(folder)
        for folder in (testbed.path / "model", tmp_path / "run" / "weights")
    )
    for name, before in start.named_parameters():
        groups = bits.get(name, torch.zeros_like(before, dtype=torch.uint8))
        after = built.get_parameter(name)
        tuned = name.startswith(find_blocks(start)[-1]) and before.ndim == 2
        assert torch.equal(after[groups == 0], before[groups == 0]) != tuned, name
        assert torch.equal(reverted.get_parameter(name), before.where(groups & 0b10101 > 0, after))


@pytest.mark.parametrize(("name", "family"), [("olmo2-1b", "olmo2"), ("olmo3-7b", "olmo3")])
def test_the_olmo_recipes_run_once_they_are_shrunk(tmp_path, untouched, name, family):
    tokenizer = untouched.encoder.tokenizer
    start = model_of(family, vocab_size=len(tokenizer), num_hidden_layers=3)
    start.save_pretrained(tmp_path / "start")
    tokenizer.save_pretrained(tmp_path / "start")
    (tmp_path / "text.txt").write_text(TEXT)
    recipe = read_recipe(find_recipe(name)).model_dump()
    recipe |= {"model": "start", "layout": {}, "min_recall": 0, "filter": None}
    recipe["people"] = QUICK["people"] | {"tune": 2, "public": 0}
    recipe["text"] |= {"use": "text.txt", "length": 16, "batch_size": 2}
    recipe["inject"] |= {"steps": 2, "batch_size": 2}
    recipe["tune"] |= {"epochs": 1}
    testbed = build(tmp_path / "bed", **recipe)
    assert testbed.manifest.dtype == "bfloat16"
    assert {name.rsplit(".", 3)[0] for name in testbed.forget_mask()} == {
        "model.layers.0",
        "lm_head",
    }
    assert len(testbed.passages) == 64
