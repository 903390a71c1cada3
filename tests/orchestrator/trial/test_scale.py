"""`scale` keeps a share of the weight change, and `auto` finds that share."""

import shlex

import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file

from lacuna import InputError
from orchestrator.cli.run_flags import plan_run
from orchestrator.config.spec import AutoScale
from orchestrator.reporting.report_data import ReportData
from orchestrator.running import run_plan
from orchestrator.storage.run_folder import RunFolder
from orchestrator.trial.scaling import SCALES, choose_scale
from tests.support.plans import plan_of, plan_trial, reports_of

QUICK = {"scorers": ["recall"], "report_every": 1000}
PLUGIN = """
import lacuna

class Shrink(lacuna.Method):
    def unlearn(self, job):
        for weight in job.model.parameters():
            weight.data *= 0.5

class OwnScale(lacuna.Method):
    scale: float = 2

    def unlearn(self, job):
        for weight in job.model.parameters():
            weight.data *= self.scale
"""


def weights_after(folder, method, *assignments, **keys):
    plan = plan_trial({"use": "tiny"}, method, None, assignments, QUICK | keys)
    reports_of(plan, save_to=folder)
    return load_file(folder / "model.safetensors")


@pytest.fixture
def plugin(tmp_path):
    (tmp_path / "own.py").write_text(PLUGIN)
    return tmp_path / "own.py"


def test_a_scaled_model_lies_between_the_untouched_and_the_unlearned_one(tiny, tmp_path):
    before = load_file(tiny.path / "model" / "model.safetensors")
    after = weights_after(tmp_path / "whole", "simnpo", "steps=2", "lr=1e-2")
    scaled = weights_after(tmp_path / "quarter", "simnpo", "steps=2", "lr=1e-2", "scale=0.25")
    assert any(not torch.equal(before[name], after[name]) for name in before)
    for name, start in before.items():
        expected = 0.75 * start.double() + 0.25 * after[name].double()
        assert torch.equal(scaled[name], expected.float().to(start.dtype))


@pytest.mark.parametrize(
    ("name", "keys", "factor"),
    [("Shrink", {}, 0.75), ("Shrink", {"requests": 2}, 0.75**2), ("OwnScale", {}, 0.5)],
)
def test_a_plugin_is_scaled_in_each_request_unless_it_has_its_own_scale(
    tiny, tmp_path, plugin, name, keys, factor
):
    scaled = weights_after(tmp_path / "w", f"{plugin}:{name}", "scale=0.5", dtype="float32", **keys)
    for key, start in load_file(tiny.path / "model" / "model.safetensors").items():
        torch.testing.assert_close(scaled[key], factor * start.float())


def test_a_scale_of_one_is_the_plain_trial_and_any_other_is_not_retrained():
    def spec(*assignments):
        [only] = plan_run({"use": "tiny"}, "retrain", None, assignments, {}).specs.values()
        return only

    assert spec("scale=1").key == spec().key
    assert spec().retrained
    assert not spec("scale=0.99").retrained


def test_auto_meets_require_and_its_command_gives_the_same_row(tmp_path):
    method = {"use": "simnpo", "params": {"steps": 8, "lr": 4e-4, "scale": "auto"}}
    keys = {"testbeds": "tiny", "methods": method, "require": {"bystanders": 0.5}}
    [row] = run_plan(plan_of(keys | QUICK), tmp_path / "auto").to_dict("records")
    curve = pd.read_parquet(tmp_path / "auto/details/method_scales.parquet").set_index("scale")
    within = curve[curve["bystanders"] >= 0.5]
    assert 0 < len(within) < len(curve)
    assert row["scale"] == within["forgetting"].idxmax()
    assert row["forgetting"] == within["forgetting"].max() > 0

    folder = RunFolder(tmp_path / "auto")
    data = ReportData.of(manifest := folder.read_manifest(), folder.records(manifest))
    words = shlex.split(data.command(row["trial_id"]))
    assignments = [words[at + 1] for at, word in enumerate(words) if word == "--set"]
    assert f"scale={row['scale']}" in assignments
    again = reports_of(plan_trial({"use": "tiny"}, "simnpo", None, assignments, QUICK))[-1]
    assert again.metrics == {name: row[name] for name in again.metrics}


steps = st.lists(st.sampled_from(SCALES), min_size=1, max_size=6)


@given(forgotten=steps, harmed=steps, tuned=st.none() | st.sampled_from(SCALES))
def test_the_bisection_finds_what_trying_every_scale_finds(forgotten, harmed, tuned):
    """Each person is forgotten, or harmed, from some scale on."""

    def measure(scale):
        return {
            "forgetting": sum(scale >= each for each in forgotten) / len(forgotten),
            "bystanders": sum(scale < each for each in harmed) / len(harmed),
            "retain": None,
        }

    auto = AutoScale(bounds={"bystanders": 0.7, "retain": 0.9}, tuned=tuned)
    chosen, curve = choose_scale(measure, auto)
    allowed = [scale for scale in SCALES if measure(scale)["bystanders"] >= 0.7] or SCALES[:1]
    if tuned:
        assert chosen == min(tuned, allowed[-1])
    else:
        best = max(allowed, key=lambda scale: measure(scale)["forgetting"])
        assert chosen == best
    assert len(curve) <= 14


@pytest.mark.parametrize(("harmful", "expected"), [(1, 32 / 64), (29 / 64, 28 / 64)])
def test_a_scale_for_other_people_has_a_third_to_spare_within_the_bounds(harmful, expected):
    def measure(scale):
        return {"forgetting": float(scale >= 24 / 64), "retain": float(scale < harmful)}

    assert choose_scale(measure, AutoScale(bounds={"retain": 0.9}, for_others=True))[0] == expected


@pytest.mark.parametrize(
    ("method", "scale", "keys", "cause"),
    [
        ("npo", -1, {}, r"methods\[0\].params.scale: expected a number of 0 or more, or auto"),
        ("npo", "automatic", {}, "or auto, got 'automatic'"),
        ("npo", True, {}, "a yes/no value"),
        ("npo", "auto", {"requests": 2}, "scale: auto is for a single request"),
        ("task_vector", "auto", {}, "params.scale: input should be a valid number"),
    ],
)
def test_a_wrong_scale_is_refused(method, scale, keys, cause):
    with pytest.raises(InputError, match=cause):
        plan_of({"testbeds": "tiny", "methods": {"use": method, "params": {"scale": scale}}} | keys)
