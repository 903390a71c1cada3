"""The stored format, and the embedded testbeds."""

import json
import shutil

import pandas as pd
import pyarrow.parquet as pq
import pytest

from lacuna.auditing.hypothesis_tests.deletion import untested_values
from lacuna.common.errors import InputError
from lacuna.data.probes import Probe
from lacuna.data.testbed import Testbed
from lacuna.evaluation.replies import leak_rate
from lacuna.evaluation.scored_model import ScoredModel
from lacuna.testbeds import embedded, find_recipe
from lacuna.testbeds.common.recipe import TestbedRecipe, read_recipe
from lacuna.testbeds.common.storing import write_probes
from tests.support.builds import rewrite
from tests.support.commands import ROOT
from tests.support.probe_sets import target, write_tofu


@pytest.mark.parametrize("name", ["tiny", "small", "isolated", "staged"])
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


def test_the_embedded_testbeds_stay_under_40_mb():
    files = [file for path in embedded().values() for file in path.rglob("*") if file.is_file()]
    assert sum(file.stat().st_size for file in files) < 40e6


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


def test_probes_are_stored_under_their_splits_name_and_with_the_columns_in_use(tmp_path):
    probes = [
        Probe("a", "email", "A?", "x", "forget", validation=True),
        Probe("b", "email", "B?", "y", "control", flag="own_answer", aliases=("z",)),
        Probe("c", "email", "C?", "z", "taught_retain"),
    ]
    write_probes(probes, tmp_path)
    table = pq.read_table(tmp_path / "probes.parquet")
    assert " ".join(table.column_names) == "person field question answer split held_out aliases"
    splits = ["validation_forget", "control_own_answer", "taught_retain"]
    assert table["split"].to_pylist() == splits
    assert list(map(Probe.of, table.to_pylist())) == probes


def test_a_target_of_format_3_gets_the_traits_that_its_reader_now_stores(tiny, tmp_path):
    new = target(tmp_path, use=str(tiny.path / "model"), probes=str(write_tofu(tmp_path / "tofu")))

    def as_format_3(manifest):
        del manifest["traits"]
        manifest |= {"format_version": 3, "synthetic": True}

    old = rewrite(shutil.copytree(new.path, tmp_path / "old"), as_format_3)
    assert (old.content_hash, old.manifest.synthetic) == (new.content_hash, False)
    assert old.facts("facts") == new.facts("facts")
    assert set(old.facts("facts").owners.values()) == {"forget author 1"}


def test_a_deletion_of_format_5_still_counts_the_earlier_people_who_are_gone(tmp_path):
    folder = shutil.copytree(ROOT / "tests/released/format3/testbed", tmp_path / "bed")
    items = folder / "items.jsonl"
    items.write_text(items.read_text().replace('"gone": 0', '"gone": 2'))
    sentence = "People of earlier requests who were searched, and not found: 2."
    assert sentence in untested_values(Testbed(folder))


@pytest.mark.parametrize(
    "keys", [{"num_local_experts": 8}, {"rope_scaling": {"type": "longrope"}}, {"use_cache": False}]
)
def test_trials_that_a_release_got_wrong_are_not_reused(tiny, tiny_copy, keys):
    """The manifest is left as it is, so only the kind of model can move the hash."""
    config = tiny_copy / "model" / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | keys))
    assert (Testbed(tiny_copy).content_hash == tiny.content_hash) == ("use_cache" in keys)
