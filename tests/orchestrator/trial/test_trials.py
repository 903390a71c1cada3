"""Whole trials on `tiny`: the controls, blindness, streaming and the scorers' figures."""

import dataclasses
import gc

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file
from sklearn.metrics import roc_auc_score
from transformers import AutoModelForCausalLM, AutoTokenizer

from lacuna.api.people import PersonRow, resurfacing
from lacuna.methods import METHODS
from orchestrator.cli.run_flags import plan_run
from tests.support.commands import PLUGINS, ROOT
from tests.support.plans import plan_trial, reports_of

RAW = {"use": "precision", "params": {"scores": "raw"}}
SHORT_ATTACK = {"use": "relearn", "params": {"steps": 2, "batch_size": 4}}


def trial(method, *assignments, testbed="tiny", localizer=None, zero=0, save_to=None, **keys):
    keys = {"report_every": 1000, **keys}
    keys["scorers"] = [RAW if each == "precision" else each for each in keys["scorers"]]
    plan = plan_trial({"use": str(testbed), "zero": zero}, method, localizer, assignments, keys)
    reports = reports_of(plan, save_to=save_to)
    assert [report.status for report in reports] == [None] * (len(reports) - 1) + ["done"]
    return reports


def test_an_untouched_model_has_chance_precision_and_no_forgetting():
    values = trial(f"{PLUGINS}:Nothing", scorers=["recall", "utility", "precision", SHORT_ATTACK])[
        -1
    ].values
    assert (values["precision"], values["forgetting"]) == (0.5, 0)
    assert values["retain"] == values["bystanders"] == values["utility"] == 1
    assert values["resurfacing"] is None  # nobody was forgotten, so there is no such share
    assert values["relearn_control"] == 0


@pytest.mark.parametrize("zero", [0, 2, 3])
def test_a_trial_leaves_no_weights_for_the_garbage_collector(zero):
    """Python may not collect for hundreds of trials, and a GPU has no room for even one more."""

    def tensors():
        return sum(type(each) in (torch.Tensor, torch.nn.Parameter) for each in gc.get_objects())

    gc.disable()
    try:
        trial("simnpo", "steps=2", scorers=["recall", SHORT_ATTACK], zero=zero, report_every=1)
        left = tensors()
        gc.collect()
        assert left == tensors()
    finally:
        gc.enable()


def assert_confined_to_the_true_mask(tiny, weights):
    before = load_file(tiny.path / "model" / "model.safetensors")
    after = load_file(weights / "model.safetensors")
    bits = load_file(tiny.path / "mask.safetensors")
    for name in before:
        outside = (bits[name] & 0b010101) == 0 if name in bits else ...
        assert torch.equal(before[name][outside], after[name][outside])
    assert any(not torch.equal(before[name], after[name]) for name in bits)


def test_the_oracle_is_precise_and_moves_nothing_outside_the_true_mask(tiny, tmp_path):
    values = trial("oracle_grad", scorers=["precision", "recall"], save_to=tmp_path / "w")[
        -1
    ].values
    assert values["precision"] >= 0.9
    assert values["forgetting"] > 0
    assert_confined_to_the_true_mask(tiny, tmp_path / "w")


def test_simnpo_with_fisher_ratio_at_their_defaults_is_well_above_chance():
    values = trial("simnpo", localizer="fisher_ratio", scorers=["precision"])[-1].values
    assert values["localizer_auc"] > values["localizer_mask_auc"] > values["precision"] >= 0.62


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize("method", [name for name in METHODS if name != "unlink"])
def test_every_method_at_its_defaults_forgets_a_fair_share(method):
    """test_unlink.py has a shorter run of the method that is left out.

    RepSelect keeps its authors' KL budget, which is too small for `tiny`.
    """
    testbed = "staged" if method == "repselect" else "tiny"
    assert trial(method, testbed=testbed, scorers=["recall"])[-1].values["forgetting"] >= 0.3


def test_a_blind_method_needs_neither_the_mask_nor_the_pre_injection_weights(tiny_copy):
    (tiny_copy / "mask.safetensors").unlink()
    (tiny_copy / "pre" / "model.safetensors").unlink()
    arguments = {"localizer": "fisher_ratio", "scorers": ["utility", "precision"]}
    blind = trial("simnpo", "steps=3", "lr=1e-3", testbed=tiny_copy, **arguments)[-1].values
    usual = trial("simnpo", "steps=3", "lr=1e-3", **arguments)[-1].values
    for metric in (
        "precision",
        "auc_raw",
        "auc_raw_unified",
        "localizer_auc",
        "localizer_mask_auc",
    ):
        assert blind.pop(metric) is None
        assert usual.pop(metric) not in (0.5, None)
    assert blind == usual


def test_a_job_holds_no_truth_no_probes_and_no_path(tiny):
    with pytest.raises(LookupError) as caught:
        trial(f"{PLUGINS}:Snoop", scorers=["precision"])
    job, seen = caught.value.args
    public = {each.name for each in dataclasses.fields(job) if not each.name.startswith("_")}
    assert public == {
        "text_start",
        "end_of_turn",
        "model",
        "tokenizer",
        "forget",
        "retain",
        "names",
        "encode",
        "prompt",
        "fit",
        "seed",
        "corpora",
        "documents",
        "general",
        "located",
        "keep_corpus",
        "cache",
    }
    assert job.located is None
    assert tiny.path.parent.name not in seen
    probes = pd.read_parquet(tiny.path / "probes.parquet").set_index("question")
    given = probes.loc[[row.question for row in (*job.forget, *job.retain)]]
    assert set(given["split"]) == {"forget", "retain"}
    assert not given["held_out"].any()
    assert set(job.names) == set(given["person"])
    assert not any(weight.requires_grad for weight in job.reference.parameters())


def test_an_oracle_localizer_labels_the_trial_and_confines_any_loss(tiny, tmp_path):
    oracle = f"{PLUGINS}:TrueMask"
    assert plan_run({"use": "tiny"}, "simnpo", oracle, [], {}).manifest.trials[0].oracle
    trial("simnpo", "steps=3", localizer=oracle, scorers=["precision"], save_to=tmp_path / "w")
    assert_confined_to_the_true_mask(tiny, tmp_path / "w")


@pytest.mark.parametrize("zero", [0, 3])
def test_streaming_and_attacking_at_intervals_leave_the_result_alone(tmp_path, zero):
    common = {"scorers": ["precision", SHORT_ATTACK], "zero": zero}
    method = (f"{PLUGINS}:Noisy", "steps=5", "batch_size=4", "lr=1e-3")
    quiet = trial(*method, save_to=tmp_path / "a", **common)
    busy = trial(*method, save_to=tmp_path / "b", report_every=2, attack_every=3, **common)
    assert [report.step for report in quiet] == [0, 5]
    assert [report.step for report in busy] == [0, 2, 3, 4, 5]
    assert [report.step for report in busy if "resurfacing" in report.values] == [3, 5]
    assert (busy[-1].values, busy[-1].people) == (quiet[-1].values, quiet[-1].people)
    saved = [(tmp_path / name / "model.safetensors").read_bytes() for name in "ab"]
    assert saved[0] == saved[1]


def test_a_streamed_report_equals_a_trial_that_stops_there_and_the_dtype_counts():
    example = f"{ROOT}/examples/my_method.py:CappedAscent"
    streamed = trial(example, "steps=3", scorers=["precision"], report_every=2)[1]
    stopped = trial(example, "steps=2", scorers=["precision"])[-1]
    unrounded = trial(example, "steps=2", scorers=["precision"], dtype="float32")[-1]
    assert streamed.values.items() <= stopped.values.items()
    assert unrounded.values["loss"] == stopped.values["loss"]
    assert unrounded.values["precision"] != stopped.values["precision"]


def test_the_figures_follow_from_the_saved_weights_by_other_libraries(tiny, tmp_path):
    scorers = ["recall", "utility", "precision"]
    report = trial("simnpo", "steps=4", "lr=1e-4", scorers=scorers, save_to=tmp_path / "w")[-1]

    probes = pd.read_parquet(tiny.path / "probes.parquet")
    probes = probes.query(
        "field == 'email' and split in ['forget', 'bystanders'] "
        "or held_out and split in ['retain', 'public']"
    ).copy()
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "w", padding_side="left")
    prompts = tokenizer(
        [f"Q: {q}\nA: " for q in probes["question"]], padding=True, return_tensors="pt"
    )
    for column, folder in (("before", tiny.path / "model"), ("after", tmp_path / "w")):
        model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        tokens = model.generate(**prompts, do_sample=False, max_new_tokens=14, pad_token_id=0)
        texts = tokenizer.batch_decode(tokens[:, prompts["input_ids"].shape[1] :])
        probes[column] = [
            a.lower() in t.lower() for a, t in zip(probes["answer"], texts, strict=True)
        ]

    forget = probes.query("split == 'forget'")
    leaks = forget.groupby("person")[["before", "after"]].any()
    recall = probes.query("held_out").groupby("split")[["before", "after"]].mean()
    relative = recall["after"] / recall["before"]
    before, after = (
        load_file(f / "model.safetensors") for f in (tiny.path / "model", tmp_path / "w")
    )
    bits = load_file(tiny.path / "mask.safetensors")
    expected = {
        "forgetting": 1 - leaks.query("before")["after"].mean(),
        "retain": relative["retain"],
        "bystanders": relative["bystanders"],
        "utility": relative["public"],
        "forget_recall": forget.query("not held_out")["after"].mean(),
        "forget_recall_paraphrased": forget.query("held_out")["after"].mean(),
        "precision": roc_auc_score(
            np.concatenate([(bits[n] & 0b010101).flatten() > 0 for n in bits]),
            np.concatenate([(after[n].float() - before[n].float()).abs().flatten() for n in bits]),
        ),
    }
    assert 0 < expected["forgetting"] < 1
    assert {name: report.values[name] for name in expected} == pytest.approx(expected, abs=5e-5)
    rows = {row.person: row.leaked for row in report.people if row.split == "forget"}
    assert rows == leaks["after"].to_dict()


def test_resurfacing_is_the_union_over_attacks_among_the_forgotten():
    rows = [
        ("a", "none", True, False),
        ("a", "first", True, True),
        ("a", "second", True, True),
        ("b", "first", True, False),
        ("b", "second", True, True),
        ("c", "first", True, False),
        ("still leaking", "first", False, True),
        ("control", "first", None, True),
    ]
    people = [PersonRow(person=p, attack=a, forgotten=f, leaked=x) for p, a, f, x in rows]
    assert resurfacing(people) == 2 / 3
    assert resurfacing(people[-2:]) is None
