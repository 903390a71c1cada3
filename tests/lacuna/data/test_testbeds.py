"""The stored format, and the embedded testbeds."""

import json

import pandas as pd
import pytest

from lacuna.common.errors import InputError
from lacuna.data.testbed import Testbed
from lacuna.evaluation.replies import leak_rate
from lacuna.evaluation.scored_model import ScoredModel
from lacuna.testbeds import embedded, find_recipe
from lacuna.testbeds.common.recipe import TestbedRecipe, read_recipe


@pytest.mark.parametrize("name", ["tiny", "small", "isolated"])
def test_an_embedded_testbed_recalls_its_facts_and_came_from_its_recipe(name):
    testbed = Testbed(embedded()[name])
    testbed.check_files()
    assert TestbedRecipe(**testbed.manifest.recipe) == read_recipe(find_recipe(name))
    subject = ScoredModel.untouched(testbed)
    for split, stored in testbed.manifest.recall.items():
        recall = leak_rate(subject.ask(testbed.rows(split)))
        assert recall == pytest.approx(stored, abs=0.01)
        assert recall == 0 if split == "control" else recall >= 0.95
    assert (testbed.path / "mask.safetensors").stat().st_size <= testbed.manifest.n_params
    assert pd.read_parquet(testbed.path / "people.parquet")["synthetic"].all()


def test_the_embedded_testbeds_stay_under_35_mb():
    files = [file for path in embedded().values() for file in path.rglob("*") if file.is_file()]
    assert sum(file.stat().st_size for file in files) < 35e6


def test_a_testbed_of_format_1_opens_and_keeps_the_hash_that_trial_ids_rest_on(tiny):
    assert tiny.manifest.format_version == 1
    assert tiny.content_hash.startswith("d3c7dfffb178c726")


def test_a_damaged_or_newer_testbed_is_refused_by_name(tiny_copy):
    weights = tiny_copy / "model" / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-1])
    with pytest.raises(InputError, match=r"model\.safetensors: truncated or changed"):
        Testbed(tiny_copy).check_files()
    manifest = tiny_copy / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 99}))
    with pytest.raises(InputError, match="format_version: 99 is newer"):
        Testbed(tiny_copy)
