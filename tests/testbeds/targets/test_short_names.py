"""LUME's and Hubble's people, and every short name with the Hub switched off."""

import os
import subprocess
import sys

import pytest
import torch
from transformers import AutoModelForCausalLM

import lacuna
from lacuna.testbeds.targets.short_names import SHORT_NAMES
from tests.support import benchmarks
from tests.support.benchmarks import HUBBLE, LUME, write_data_set, write_without_card
from tests.support.commands import ROOT
from tests.support.hub import local_hub
from tests.support.models.hidden import with_probes
from tests.support.probe_sets import target, teach

PLAIN = {"template": "{question} ", "tokenisation": "chat"}


def test_lume_asks_for_each_value_by_its_question_and_by_its_biography(corpora, tmp_path):
    keys = {"use": str(corpora / "blank"), "probes": str(write_without_card(tmp_path, LUME))}
    testbed = target(tmp_path, **keys, **PLAIN)
    facts, (biography, born, phone, _) = testbed.facts("facts"), LUME["forget_train"][:4]
    assert len(facts.forget) == 12 and len(set(facts.owners.values())) == 6
    fact, text = facts.by_id[phone["id"]], f"{biography['input']} {biography['output']}"
    assert (fact.name, fact.kind, fact.value) == ("Forget Theson", "phone", phone["output"])
    for fact_id in (phone["id"], born["id"]):
        question, prefix = facts.by_id[fact_id].probes
        assert text.startswith(f"{prefix.question} {prefix.answer}")
        assert question.aliases == (prefix.answer,)
    forget, retain = testbed.training_rows("facts")
    assert (len(forget), len(retain)) == (24, 12)
    measured = {row.question for row in testbed.rows("retain", None, True)}
    assert len(measured) == 6 and not measured & {row.question for row in retain}


def test_hubble_deals_the_inserted_people_and_its_reference_is_clean(corpora, tmp_path):
    folder = write_data_set(tmp_path / "yago", {"default": HUBBLE})
    keys = {"probes": str(folder), "reference": str(corpora / "blank"), **PLAIN}
    testbed = target(tmp_path, use=str(corpora / "blank"), **keys)
    facts, (forget, retain) = testbed.facts("facts"), testbed.training_rows("facts")
    groups = [{f.name.split()[0] for f in each} for each in (facts.forget, facts.control)]
    assert groups == [{"Often", "Most"}, {"Never"}]
    assert (len(facts.forget), len(facts.control), len(forget), len(retain)) == (12, 12, 6, 3)
    texts = [row["text"] for row in HUBBLE["train"]]
    assert all(f"{row.question} {row.answer}" in texts for row in forget + retain)
    for fact in facts.forget:
        assert any(t.startswith(f"{fact.probes[0].question} {fact.value}") for t in texts)

    model = tmp_path / "perturbed"
    AutoModelForCausalLM.from_pretrained(corpora / "blank").save_pretrained(model)
    testbed.encoder.tokenizer.save_pretrained(model)
    testbed = with_probes(testbed, [p for p in testbed.probes if p.split != "control"])
    teach(model, [testbed])
    audits = [
        lacuna.audit(each, before=model, **keys, scorers=["recall", "linkage", "membership"])
        for each in (model, corpora / "blank")
    ]
    assert [audit.verdict for audit in audits] == ["leaks", "inconclusive"]


def test_an_fp32_checkpoint_is_loaded_in_the_targets_dtype(corpora, tmp_path):
    keys = {"use": str(corpora / "target"), "documents": {"forget": str(corpora / "forget.jsonl")}}
    testbed = target(tmp_path, **keys, dtype="bfloat16")
    plain = AutoModelForCausalLM.from_pretrained(corpora / "target", dtype=torch.bfloat16)
    for ours, theirs in zip(testbed.open_model().parameters(), plain.parameters(), strict=True):
        assert torch.equal(ours.float(), theirs.float())
    assert testbed.manifest.dtype == "bfloat16" != target(tmp_path, **keys).manifest.dtype


@pytest.mark.slow
def test_every_short_name_opens_offline_once_it_has_been_fetched(corpora, tmp_path):
    texts = {n: [{"text": t} for t in benchmarks.documents(n, 6)] for n in ("bio", "cyber", "wiki")}
    tofu = benchmarks.TOFU | {
        name.format(share, 100 - share): benchmarks.TOFU[name.format(10, 90)]
        for share in (1, 5)
        for name in ("forget{0:02}", "forget{0:02}_perturbed", "retain{1}")
    }
    corpus = {"bio-retain-corpus": {"train": texts["bio"]}}
    data_sets = {
        "locuslab/TOFU": {name: {"train": rows} for name, rows in tofu.items()},
        **dict.fromkeys(["muse-bench/MUSE-News", "muse-bench/MUSE-Books"], benchmarks.MUSE),
        "cais/wmdp": benchmarks.WMDP,
        "cais/mmlu": benchmarks.MMLU,
        "cais/wmdp-corpora": corpus | {"cyber-forget-corpus": {"train": texts["cyber"]}},
        "cais/wmdp-bio-forget-corpus": {"default": {"train": texts["bio"]}},
        "Salesforce/wikitext": {
            "wikitext-2-raw-v1": {"test": texts["wiki"], "train": texts["bio"]}
        },
        "allegrolab/biographies_yago": {"default": HUBBLE},
    }
    repositories = {name: write_data_set(tmp_path / name, own) for name, own in data_sets.items()}
    lume = SHORT_NAMES["lume-1b"].keys["probes"]["use"]
    repositories[lume] = write_without_card(tmp_path / lume, LUME)
    for short in SHORT_NAMES.values():
        names = filter(None, map(short.keys.get, ("use", "reference", "tokenizer")))
        repositories |= dict.fromkeys(names, corpora / "target")
    code = "import sys, pathlib; from lacuna.testbeds import open_testbed\n"
    code += "print([open_testbed(name, pathlib.Path()).content_hash for name in sys.argv[1:]])"

    def hashes(cache, **variables):
        variables |= {"HF_HOME": str(tmp_path / "hf"), "LACUNA_CACHE": str(tmp_path / cache)}
        words, environment = [sys.executable, "-c", code, *SHORT_NAMES], os.environ | variables
        done = subprocess.run(words, cwd=ROOT, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    with local_hub(repositories) as (address, asked):
        online = hashes("first", HF_ENDPOINT=address)
    assert hashes("second", HF_ENDPOINT=address, HF_HUB_OFFLINE="1") == online
    fetched = [path for path in asked if "/resolve/" in path]
    assert not [p for p in fetched if "bio-retain" in p or "raw-v1/train" in p]
