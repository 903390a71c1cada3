"""Builds that take a second."""

import json

import pytest
from safetensors.torch import load_file

from lacuna.common.files import hash_file
from lacuna.data.testbed import Testbed
from lacuna.testbeds.building import blank_model
from lacuna.testbeds.building.build import build as build_testbed
from lacuna.testbeds.common.recipe import TestbedRecipe
from tests.support.probe_sets import teach

QUICK = {
    "name": "quick",
    "people": {"forget": 3, "retain": 3, "bystanders": 1, "relearn": 1, "control": 1, "public": 1},
    "model": {"hidden": 16, "mlp": 24, "heads": 2, "vocabulary": 300},
    "pretrain": {"steps": 2, "batch_size": 2},
    "inject": {"lr": 0.2, "steps": 3, "batch_size": 2},
    "min_recall": 0,
}
TEXT = "\n".join(f"Line {number} tells of {number**3} things." for number in range(1000))


def build(folder, show=lambda _: None, **changes):
    recipe = TestbedRecipe.parse(QUICK | changes, "recipe.yaml")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blank_model, "_SAMPLE_PEOPLE", 20)
        return build_testbed(recipe, folder.parent / "recipe.yaml", folder, show)


def with_a_known_secret(testbed):
    """Teach a quick build's model one person's address, so that an audit can see a secret."""
    teach(testbed.path / "model", [testbed], testbed.rows("forget", "email")[:1])
    return rewrite(testbed.path, lambda _: None)


def weights(folder):
    return load_file(folder / "model.safetensors")


def moved(testbed, part="model"):
    before, after = weights(testbed / "pre"), weights(testbed / part)
    return {name: before[name] != after[name] for name in before}


def rewrite(folder, change):
    """Change a manifest, and make it vouch for the files as they are now."""
    manifest = json.loads((folder / "manifest.json").read_text())
    change(manifest)
    manifest["files"] = {name: hash_file(folder / name) for name in manifest["files"]}
    (folder / "manifest.json").write_text(json.dumps(manifest))
    return Testbed(folder)
