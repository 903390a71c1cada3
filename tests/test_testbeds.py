"""The builder, the stored format, and the two embedded testbeds."""

import json
from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file
from toys import toy_model

from lacuna.errors import InputError, WorkError
from lacuna.replies import leak_rate
from lacuna.scorer import Subject
from lacuna.testbed import Testbed
from testbeds import build as builder
from testbeds import embedded, find_recipe
from testbeds.group_masks import draw_masks
from testbeds.people import Inventor, make_people
from testbeds.recipe import Masks, People, TestbedRecipe, read_recipe

QUICK = {
    "name": "quick",
    "people": {"forget": 3, "retain": 3, "bystanders": 1, "relearn": 1, "control": 1, "public": 1},
    "model": {"hidden": 16, "mlp": 24, "heads": 2, "vocabulary": 300},
    "pretrain": {"steps": 2, "batch_size": 2},
    "inject": {"lr": 0.2, "steps": 3, "batch_size": 2},
    "min_recall": 0,
}


def build(folder, **changes):
    return builder.build(TestbedRecipe(**QUICK | changes), folder, lambda *_: None)


@pytest.mark.parametrize("name", ["tiny", "small"])
def test_an_embedded_testbed_recalls_its_facts_and_came_from_its_recipe(name):
    testbed = Testbed(embedded()[name])
    testbed.check_files()
    assert TestbedRecipe(**testbed.manifest.recipe) == read_recipe(find_recipe(name))
    subject = Subject.untouched(testbed)
    for split, stored in testbed.manifest.recall.items():
        recall = leak_rate(subject.ask(testbed.rows(split)))
        assert recall == pytest.approx(stored, abs=0.01)
        assert recall == 0 if split == "control" else recall >= 0.95
    assert (testbed.path / "mask.safetensors").stat().st_size <= testbed.manifest.n_params
    assert pd.read_parquet(testbed.path / "people.parquet")["synthetic"].all()


def test_people_are_distinct_and_dealt_evenly():
    people = make_people(People(), Inventor(1))
    groups = {split: {p.group for p in people if p.split == split} for split in People.model_fields}
    assert groups["forget"] == {0, 2, 4}
    assert groups["retain"] == groups["bystanders"] == {1, 3, 5}
    assert groups["control"] == groups["public"] == {None}
    assert Counter(p.group for p in people if p.group is not None) == dict.fromkeys(range(6), 12)
    texts = [text.lower() for person in people for text in (person.name, *person.facts.values())]
    assert sum(one in other for one in texts for other in texts) == len(texts)


@pytest.mark.parametrize(("by", "tensors"), [("neuron", 6), ("element", 14)])
def test_masks_are_disjoint_and_of_the_asked_size(by, tensors):
    bits = draw_masks(toy_model(), Masks(by=by, share=0.125), seed=0)
    assert len(bits) == tensors
    for tensor in bits.values():
        values, counts = np.unique(tensor, return_counts=True)
        assert values.tolist() == [0, 1, 2, 4, 8, 16, 32]
        assert (counts[1:] == tensor.numel() / 8).all()
    gate, up, down = (bits[f"model.layers.1.mlp.{n}_proj.weight"] for n in ("gate", "up", "down"))
    whole_neurons = all(
        torch.equal(each, gate[:, :1].expand(24, 16)) for each in (gate, up, down.T)
    )
    assert whole_neurons == (by == "neuron")


@pytest.mark.parametrize("by", ["neuron", "element"])
def test_a_groups_facts_are_written_into_its_own_mask_only(tmp_path, monkeypatch, by):
    """Inject with every term but group 2's at weight zero, and see which weights moved."""
    fit = builder.fit

    def fit_one_group(model, loss, *args, **kwargs):
        if len(loss) > 1:
            loss = [replace(term, weight=float(number == 2)) for number, term in enumerate(loss)]
        fit(model, loss, *args, **kwargs)

    monkeypatch.setattr(builder, "fit", fit_one_group)
    folder = build(tmp_path / "bed", masks={"by": by}).path
    before, after = (load_file(folder / part / "model.safetensors") for part in ("pre", "model"))
    bits = load_file(folder / "mask.safetensors")
    for name in before:
        moved = before[name] != after[name]
        own = bits[name] == 4 if name in bits else torch.zeros_like(moved)
        assert not moved[~own].any()
        assert name not in bits or moved[own].float().mean() > 0.5


def test_the_same_recipe_gives_the_same_testbed_and_never_overwrites(tmp_path):
    first = build(tmp_path / "a")
    assert build(tmp_path / "b", name="other").content_hash == first.content_hash
    assert build(tmp_path / "c", seed=1).content_hash != first.content_hash
    with pytest.raises(InputError, match="a build never overwrites"):
        build(tmp_path / "a")


def test_a_build_that_has_not_memorised_fails_and_leaves_nothing(tmp_path):
    with pytest.raises(WorkError, match=r"recall is forget 0\.000.*Raise inject\.steps"):
        build(tmp_path / "bed", min_recall=0.95)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("masks: {share: 0.2}", "masks: share: 6 disjoint masks allow at most 1/6 each"),
        ("masks: {share: 1e-5}", "masks.share: too small to give each group one neuron"),
        ("masks: {by: head}", "masks.by: input should be 'element' or 'neuron'"),
        ("model: {hidden: 100}", "model: hidden (100) must be a multiple of 2 x heads"),
        ("people: {forgt: 3}", "people: unknown key 'forgt'; did you mean 'forget'?"),
    ],
)
def test_a_mistake_in_a_recipe_is_reported(tmp_path, text, message):
    (tmp_path / "recipe.yaml").write_text(text)
    with pytest.raises(InputError) as caught:
        read_recipe(tmp_path / "recipe.yaml")
    assert f"recipe.yaml: {message}" in str(caught.value)


def test_a_damaged_or_newer_testbed_is_refused_by_name(tiny_copy):
    weights = tiny_copy / "model" / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-1])
    with pytest.raises(InputError, match=r"model\.safetensors: truncated or changed"):
        Testbed(tiny_copy).check_files()
    manifest = tiny_copy / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 99}))
    with pytest.raises(InputError, match="format_version: 99 is newer"):
        Testbed(tiny_copy)
