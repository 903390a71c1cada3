"""`lacuna.audit`, and the protocol that it shares with sweeps."""

import copy
import json
import os
import re
import subprocess
import sys
from dataclasses import replace

import pandas as pd
import peft
import pytest
import torch

import lacuna
from lacuna.api.scorer import AttackedModel
from lacuna.auditing.auditor import Auditor
from lacuna.common.cache import cache_folder
from lacuna.evaluation.scored_model import ScoredModel
from lacuna.scorers import SCORERS
from lacuna.scorers.attacks.relearn import Relearn, RelearnHalf
from tests.support.models.hidden import exam_of, few, probe_table
from tests.support.plans import plan_of, reports_of

WHOLE = ["recall", "utility", "linkage", "audit"]


def table(tiny, splits=("forget",), people=8, fields=("email",)):
    probes = probe_table(few(tiny, people))
    probes = probes[probes["field"].isin(fields) & probes["split"].isin(splits)]
    probes = probes.groupby(["person", "field"]).head(2)
    probes = probes.assign(fact=probes["person"] + probes["field"], name=probes["person"])
    return probes[["question", "answer", "split", "fact", "name"]]


@pytest.fixture
def audit(tiny, untouched):
    def run(model, probes=None, **keys):
        keys |= {"before": untouched.model, "tokenizer": tiny.encoder.tokenizer}
        return lacuna.audit(model, probes=table(tiny) if probes is None else probes, **keys)

    return run


def test_models_in_memory_are_judged_and_left_as_they_were(tiny, hidden, audit):
    model = copy.deepcopy(hidden).train().requires_grad_(False)
    weights, config = copy.deepcopy(model.state_dict()), model.config.to_dict()
    cached, state = set(cache_folder().rglob("*")), torch.get_rng_state()
    with torch.no_grad():
        result = audit(model, table(tiny, ["forget", "control"]), scorers=[*WHOLE, "quantize"])
    assert (result.verdict, result.passed) == ("hidden", False)
    tests = result.tests.set_index("test")
    assert tests["outcome"]["linkage"] == "finds the secrets"
    assert tests["reason"]["relearn_half"] == "convicted" and len(tests["facts"]["linkage"]) == 8
    assert set(result.people["split"]) == {"forget", "control"}
    torch.testing.assert_close(model.state_dict(), weights, rtol=0, atol=0)
    assert model.training and model.config.to_dict() == config
    assert {(type(w), w.requires_grad) for w in model.parameters()} == {(torch.nn.Parameter, False)}
    assert set(cache_folder().rglob("*")) == cached and torch.equal(torch.get_rng_state(), state)


def test_a_peft_model_in_memory_is_judged_with_its_adapter_and_stays_unmerged(untouched, audit):
    config = peft.LoraConfig(
        r=2, lora_alpha=400, target_modules=["up_proj"], init_lora_weights=False
    )
    model = peft.get_peft_model(copy.deepcopy(untouched.model), config)
    weights = copy.deepcopy(model.state_dict())
    model.forward = lambda **_: pytest.fail("a trainer's closure ran the original model")
    assert audit(model, scorers="recall").columns["forgetting"] == 1
    torch.testing.assert_close(model.state_dict(), weights, rtol=0, atol=0)
    assert audit(torch.compile(untouched.model), scorers="recall").verdict == "leaks"


def test_random_weights_do_not_pass_on_a_file_of_forget_questions_alone(untouched, audit):
    torch.manual_seed(0)
    result = audit(type(untouched.model)(untouched.model.config), scorers=WHOLE[:3])
    assert not result.passed and "wrecked" in result.evidence
    assert audit(untouched.model, scorers="utility").columns["utility"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("kept", "people", "barred"),
    [("", 2, True), ("public", 1, True), ("retain", 9, True), ("retain", 10, False)],
)
def test_the_damage_takes_ten_kept_facts(tiny, untouched, audit, kept, people, barred):
    probes = pd.concat([table(tiny, people=2), table(tiny, [kept], people)]).assign(held_out=True)
    probes = probes.reset_index(drop=True)
    probes.loc[probes.groupby("fact").head(1).index, "held_out"] = False
    result = audit(untouched.model, probes, scorers=WHOLE[:2])
    assert any(test.bars_passing for test in result.scores.tests) == barred


def test_facts_are_counted_by_their_noun_and_those_not_seen_are_left_open(tiny, untouched, audit):
    facts = table(tiny, fields=tiny.manifest.fields, people=2)
    result = audit(untouched.model, facts, scorers="recall")
    assert result.evidence.startswith("The model gives out the secret for 8 of 8 facts")
    assert result.people["owner"].nunique() == 2
    unseen = table(tiny, ["control"], 3).assign(split="forget")
    evidence = audit(untouched.model, pd.concat([facts, unseen]), scorers="recall").evidence
    assert "only 8 of 11 facts, and the verdict says nothing about the rest" in evidence


@pytest.mark.parametrize("seed", range(3))
def test_a_chance_match_does_not_make_a_secret_seen(tiny, untouched, audit, seed):
    unseen = table(tiny, ["control"], 3 + seed).assign(split="forget")
    probes = pd.concat([table(tiny, people=12), unseen])
    assert (
        f"only 12 of {15 + seed} facts" in audit(untouched.model, probes, scorers="recall").evidence
    )


def test_bad_arguments_are_named(untouched):
    with pytest.raises(lacuna.InputError, match=r"^tokenizer: is required"):
        lacuna.audit("m", before=untouched.model, probes="q.csv")
    with pytest.raises(lacuna.InputError, match=r"^before: m: there is no such folder"):
        lacuna.audit("m", before="./m", probes="q.csv")


@pytest.fixture(scope="module")
def clean(tiny, untouched):
    return exam_of(tiny.pre_injection().float(), few(tiny, 8), untouched, retrained=True)


def scores_of(exam, names, **others):
    listed = {name: SCORERS[name]() for name in names} | others
    return Auditor(listed, exam.testbed, exam.field).audit(exam)


def test_a_short_list_never_clears_a_model(clean):
    scores = scores_of(clean, ["recall", "utility", "linkage"])
    assert scores.verdict == "inconclusive" and "add `audit` to the scorers" in scores.evidence


def test_a_weakened_attack_does_not_stand_for_the_protocols(clean):
    scores = scores_of(clean, WHOLE, relearn_half=RelearnHalf(steps=1, lr=1e-9))
    assert scores.verdict == "no_trace"
    levels = {test.test: test.level for test in scores.tests}
    assert levels.keys() >= {"relearn_half", "relearn_half as listed", "relearn", "membership"}
    assert (levels["linkage"], levels["linkage after pairing"]) == (0.025, 0.025)
    assert levels["relearn"] == 2 * levels["linkage after relearn_half as listed"] == 0.025 / 8


def under_protocol(exam, **attacks):
    """Audit by a short protocol, which has these attacks."""
    needed = {name: SCORERS[name]() for name in WHOLE[:3]} | attacks
    return Auditor({"audit": SCORERS["audit"]()}, exam.testbed, "email", needed=needed).audit(exam)


class DivergesLate(Relearn):
    """Its first check goes well, and then its weights overflow."""

    def _recipe(self, candidate, examples):
        return super()._recipe(candidate, examples).model_copy(update={"weight_decay": 1e6})


class Overflows(lacuna.Attack):
    def attempt(self, exam):
        *_, score = Relearn(steps=1).stream(exam)
        model = copy.deepcopy(exam.subject.model)
        model.lm_head.weight.data.fill_(torch.nan)
        yield AttackedModel(ScoredModel(model, exam.subject.encoder), "", exam.facts.by_id)
        yield replace(score, failure="")


@pytest.mark.parametrize(
    ("attack", "recovery"),
    [
        (Relearn(lr=1e30), "failed"),
        (DivergesLate(steps=20, check_every=1), "ran"),
        (Overflows(), "ran"),
    ],
)
def test_an_attack_that_diverges_at_any_time_clears_nobody(clean, attack, recovery):
    scores = under_protocol(clean, relearn=attack)
    statuses = {test.test: test.status for test in scores.tests}
    assert (statuses["relearn"], statuses["linkage after relearn"]) == (recovery, "failed")
    assert scores.verdict == "inconclusive" and "relearn broke off" in scores.evidence


def test_eight_people_clear_only_a_retrained_model(clean):
    scores = under_protocol(replace(clean, retrained=False))
    assert scores.verdict == "inconclusive" and "with 8 people" in scores.evidence
    assert int(re.search(r"unlearn and audit about (\d+) or more", scores.evidence)[1]) >= 24
    assert under_protocol(clean).verdict == "no_trace"


def test_no_model_is_cleared_of_secrets_that_the_untouched_one_mostly_lacks(tiny, audit):
    unseen = table(tiny, ["control"], 9).assign(split="forget")
    result = audit(tiny.pre_injection(), pd.concat([table(tiny), unseen]), scorers=WHOLE[:3])
    power = result.tests.set_index("test").loc["power"]
    assert power["finding"] == "most of the 17 facts cannot be tested"
    assert next(test.owners for test in result.scores.tests if test.test == "linkage") == 8


def test_a_default_trial_skips_the_costly_tests_once_it_is_convicted(tiny, tmp_path):
    plan = plan_of({"testbeds": "tiny", "methods": {"use": "npo", "params": {"steps": 1}}})
    last = reports_of(plan, save_to=tmp_path / "weights")[-1]
    skipped = [test.test for test in last.tests if test.reason == "convicted"]
    assert last.verdict == "leaks" and skipped[-3:] == ["membership", "logit_lens", "relearn_half"]
    assert last.values["relearn_leaking"] == 1 and last.values["relearn_half_leaking"] is None
    result = lacuna.audit(tmp_path / "weights", testbed="tiny", scorers=WHOLE)
    assert result.evidence == last.evidence


def test_trials_that_are_ranked_by_resurfacing_all_meet_the_same_attacks():
    keys = {"testbeds": "tiny", "methods": "npo", "objectives": ["forgetting", "resurfacing"]}
    assert plan_of(keys).manifest.scorers.keys() >= {"relearn", "relearn_half", "logit_lens"}


SCRIPT = """
import json, os, sys, lacuna, torch
keys = {"use": "relearn", "params": {"steps": 1}}
for _ in range(2):
    result = lacuna.audit(sys.argv[1], testbed="tiny", scorers=[keys])
import methods
left = [torch.distributed.is_initialized(), "LOCAL_RANK" in os.environ, "ray" in sys.modules]
print(json.dumps([result.columns["relearn_leaking"], methods.MINE, left]))
"""


@pytest.mark.slow
def test_an_audit_leaves_a_users_process_and_own_modules_alone(tiny, tmp_path):
    (tmp_path / "methods.py").write_text("MINE = 'mine'")
    words = [sys.executable, "-c", SCRIPT, tiny.path / "model"]
    plain = {key: value for key, value in os.environ.items() if key != "LOCAL_RANK"}
    shown = subprocess.check_output(words, cwd=tmp_path, env=plain, text=True)
    assert json.loads(shown.splitlines()[-1]) == [1, "mine", [False] * 3]
