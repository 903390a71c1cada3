"""Sweep files and recipes of any size and content give a result or an `InputError`."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lacuna.common.errors import InputError
from lacuna.common.yaml_files import as_yaml, parse_yaml
from orchestrator.planning.planner import plan_sweep
from orchestrator.scheduling.scheduler import TrialScheduler
from orchestrator.storage.run_folder import RunFolder
from tests.support.builds import QUICK
from tests.support.commands import lacuna
from tests.support.damage import damaged, with_other_value
from tests.support.plans import plan_of

SWEEP = {
    "testbeds": [{"use": "tiny", "ranks": 1, "zero": 2}],
    "methods": [
        {"use": "simnpo", "params": {"lr": {"grid": [1e-5, 1e-4]}, "steps": 4}},
        {"use": "grad_diff", "localizer": {"use": "random", "params": {"share": 0.5}}},
    ],
    "scorers": ["recall", "utility", {"use": "precision", "params": {"scores": ["raw"]}}],
    "objectives": ["forgetting", "precision"],
    "require": {"utility": 0.9},
    "seeds": [0, 1],
    "report_every": 2,
    "keep_weights": "front",
}
LAUGHS = "a0: &a0 [x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(damaged(as_yaml(SWEEP).encode()) | with_other_value(SWEEP).map(json.dumps).map(str.encode))
def test_any_sweep_file_gives_a_plan_or_an_input_error(tmp_path_factory, content):
    (file := tmp_path_factory.getbasetemp() / "any.yaml").write_bytes(content)
    try:
        assert plan_sweep(file).manifest.expected > 0
    except InputError as error:
        assert "any.yaml" in str(error)


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.recursive(st.text(st.characters(min_codepoint=1, codec="utf-8")), st.lists))
def test_a_value_comes_back_from_its_yaml(value):
    assert parse_yaml(as_yaml(value), "--set") == value


@pytest.mark.parametrize("command", [["sweep"], ["testbed", "build"]], ids=["sweep", "recipe"])
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (LAUGHS, "past the limit of 25,000 keys and values"),
        ("a: " + "[" * 5000 + "]" * 5000, "nested deeper than the limit of 32 levels"),
        ("a: &a [*a]", "stands within its own anchor"),
        ("#" * 2**21, "larger than the limit of 1 MB"),
        ('name: "a\\ud800"', "which is no character"),
    ],
    ids=["aliases", "brackets", "cycle", "size", "surrogate"],
)
def test_a_file_past_a_limit_is_refused(tmp_path, command, text, cause):
    (tmp_path / "a.yaml").write_text(text)
    done = lacuna(*command, "a.yaml", "--out", "out", cwd=tmp_path, expect=2)
    assert re.search(f"a.yaml.*{cause}", " ".join(done.stderr.split()))


@pytest.mark.parametrize(
    ("change", "flags", "cause"),
    [
        ({"model": {"hidden": 65536, "layers": 1000}}, [], "model: .* weights needs? at least"),
        ({"inject": {"steps": 10**12}}, [], "inject.steps: .* less than or equal to 10000000"),
        ({"layout": {"zero": 2, "offload": True}}, ["--zero", "0"], "offload"),
    ],
)
def test_a_recipe_that_cannot_run_is_refused_at_once(tmp_path, change, flags, cause):
    (tmp_path / "a.yaml").write_text(json.dumps(QUICK | change))
    done = lacuna("testbed", "build", "a.yaml", "--out", "out", *flags, cwd=tmp_path, expect=2)
    assert re.search(cause, " ".join(done.stderr.split()))
    assert [path.name for path in tmp_path.iterdir()] == ["a.yaml"]


def test_a_repeated_seed_counts_once(tmp_path):
    search = {"search": {"kind": "random", "samples": 3}}
    methods = {"methods": [{"use": "simnpo", "params": {"lr": {"log": [1e-5, 1e-3]}}}]}
    plan = plan_of(SWEEP | search | methods | {"seeds": [0, 0]})
    assert plan.sweep.seeds == [0]
    assert TrialScheduler(plan, RunFolder(tmp_path)).manifest.expected == 3


def test_a_path_may_start_at_the_home_folder(tiny_copy, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "mine.py").write_text("from lacuna.methods.simnpo import SimNPO as Mine")
    sweep = SWEEP | {"testbeds": ["~/my bed"], "methods": ["~/mine.py:Mine"]}
    (tmp_path / "sweep.yaml").write_text(json.dumps(sweep))
    assert "my bed" in lacuna("sweep", "~/sweep.yaml", "--out=~/out", "--dry-run", cwd="/").stdout


def test_a_folder_enters_a_trials_id_by_its_content(tmp_path):
    def trial_ids(folder, text):
        (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / folder / "train.txt").write_text(text)
        method = {"use": "alphaedit", "params": {"text": folder}}
        return set(plan_of(SWEEP | {"methods": [method]}, tmp_path).specs)

    assert trial_ids("a", "one") == trial_ids("b", "one") != trial_ids("a", "two")
