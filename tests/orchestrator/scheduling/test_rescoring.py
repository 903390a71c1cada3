"""Further runs for the contrast scores, kept weights scored again, and work that is done once."""

import json
import shutil
from functools import partial

import pandas as pd
import pytest

from lacuna.distributed.launch import launch
from lacuna.evaluation import scored_model
from lacuna.evaluation.scored_model import ScoredModel
from lacuna.modeling.weight_files import TensorFiles
from lacuna.scorers.localization.analysis import analyse
from lacuna.scorers.localization.formulas import NEEDS
from lacuna.scorers.localization.inputs import LocalizationInputs
from lacuna.training import engine
from orchestrator import load_results
from orchestrator.cli.run_flags import plan_run
from orchestrator.running import run_plan
from orchestrator.trial.worker import TrialWorker
from tests.support.builds import build, rewrite, weights, with_a_known_secret
from tests.support.commands import PLUGINS, lacuna
from tests.support.models.toys import really_partitioned
from tests.support.plans import attempts_of, sweep_without_ray


@pytest.fixture(scope="module")
def testbed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("beds") / "bed"
    return with_a_known_secret(build(folder, twin=True, keep_pre_injection=True)).path


def run(testbed, out, *assignments, method="grad_diff", localizer=None, **keys):
    own = ["steps=4", "lr=1e-2", "batch_size=4", *assignments]
    keys = {"scorers": ["precision"], "keep_weights": "all", "report_every": 2, **keys}
    return run_plan(plan_run({"use": str(testbed)}, method, localizer, own, keys), out).iloc[0]


def test_the_further_runs_are_the_same_method_on_the_twin_and_the_other_fields(testbed, tmp_path):
    row = run(testbed, tmp_path / "email", "precision.twin=true", "precision.crossfield=true")
    others = ["phone", "birth_city", "drivers_license"]
    for field in others:
        plain = run(testbed, tmp_path / field, field=field)
    assert json.loads(plain["why_null"])["auc_contrast"] == "needs `twin: true`"
    swapped = shutil.copytree(testbed, tmp_path / "swapped")
    shutil.copytree(testbed / "twin", swapped / "model", dirs_exist_ok=True)
    run(rewrite(swapped, lambda _: None).path, tmp_path / "twin")

    after, twin, *runs = (
        TensorFiles(tmp_path / each / "weights") for each in ("email", "twin", *others)
    )
    before, mask, pre, start = (
        TensorFiles(testbed / each) for each in ("model", "mask.safetensors", "pre", "twin")
    )
    expected = analyse(
        LocalizationInputs(before, after, mask, (0, 2, 4), pre, (start, twin), runs)
    ).values
    names = [f"auc_{score}" for score in NEEDS if score != "composite"]
    assert row[names].tolist() == pytest.approx([expected[name] for name in names], abs=1e-6)
    assert row["precision"] == row["auc_raw"] <= row["precision_best"]
    assert row["auc_composite"] == pytest.approx(expected["auc_composite"], abs=0.02)


def tables(out):
    files = sorted(out.rglob("*.parquet"))
    found = {
        file.name: pd.read_parquet(file).drop(columns="seconds", errors="ignore") for file in files
    }
    found["results.parquet"]["why_null"] = found["results.parquet"]["why_null"].map(json.loads)
    found["people.parquet"] = found["people.parquet"].set_index(["attack", "person"]).sort_index()
    return found


@pytest.mark.parametrize(
    ("first", "added"),
    [
        ("precision", "quantize"),
        ("quantize", "precision"),
        ("quantize", "linkage"),
        ("linkage", "quantize"),
    ],
)
@pytest.mark.usefixtures("short_attacks")
def test_a_scorer_is_added_and_removed_without_training(
    testbed, tmp_path, monkeypatch, first, added
):
    out, run_here = tmp_path / "out", partial(run, testbed, localizer="fisher_ratio")
    run_here(tmp_path / "whole", scorers=["recall", first, added])
    run_here(out, scorers=["recall", first])
    streamed, saved = pd.read_parquet(out / "steps.parquet"), weights(out / "weights")

    monkeypatch.delattr(engine, "Engine")
    run_here(out, scorers=["recall", first, added])
    found, expected = tables(out), tables(tmp_path / "whole")
    assert found.keys() == expected.keys()
    for name in found.keys() - {"steps.parquet"}:
        pd.testing.assert_frame_equal(found[name], expected[name], check_like=True)
    assert found["steps.parquet"]["loss"].equals(streamed["loss"])
    metric = "linkage" if "linkage" in (first, added) else "precision"
    assert found["steps.parquet"][metric].isna().tolist() == [added == metric] * 2 + [False]
    assert all(weight.equal(saved[name]) for name, weight in weights(out / "weights").items())

    shutil.rmtree(out / "weights")
    if metric == "linkage":
        assert found["results.parquet"]["linkage_attacked"].notna().all()
        row = run_here(out, scorers=["recall", "linkage"], keep_weights="none")
        assert pd.notna(row["linkage"]) and pd.isna(row["linkage_attacked"])
    row = run_here(out, scorers=["recall"], keep_weights="none")
    assert row["status"] == "done"
    assert row[["precision", "resurfacing"]].isna().all()
    assert not list(out.glob("details/*"))


@pytest.mark.slow
@pytest.mark.long
def test_a_finished_sweep_takes_a_new_scorer_on_ray(tmp_path):
    method = {"use": f"{PLUGINS}:Logged", "params": {"steps": 4, "log": str(tmp_path / "log")}}
    sweep = {"testbeds": "tiny", "methods": method, "seeds": [0, 1], "keep_weights": "all"}
    (tmp_path / "s.yaml").write_text(json.dumps(sweep | {"scorers": ["recall", "utility"]}))
    sweep_without_ray(tmp_path / "s.yaml", tmp_path / "out")
    (tmp_path / "s.yaml").write_text(
        json.dumps(sweep | {"scorers": ["recall", "utility", "quantize"]})
    )
    done = lacuna("sweep", "s.yaml", "--out", "out", cwd=tmp_path)
    assert "2 trials are scored from their kept weights" in done.stderr
    assert (tmp_path / "log").read_text() == "trained\n" * 2
    assert load_results(tmp_path / "out")[["forgetting", "resurfacing"]].notna().all(axis=None)


def test_processes_share_what_they_learn_of_the_untouched_model(
    tiny, untouched, tmp_path, monkeypatch
):
    first, second = (ScoredModel(untouched.model, untouched.encoder) for _ in range(2))
    first.shared = second.shared = tmp_path
    rows = tiny.rows("forget")[:3] + tiny.rows("control")[:3]
    replies = first.ask(rows)
    assert replies == untouched.ask(rows)
    monkeypatch.delattr(scored_model, "ask")
    assert second.ask(rows) == replies


def stream_precision(attempt, emit):
    with really_partitioned():
        TrialWorker().run(attempt, lambda report: emit(report.values["precision"]))


@pytest.mark.slow
def test_under_zero_3_the_streamed_precision_is_that_of_one_rank(testbed, tmp_path):
    own = ["steps=4", "lr=1e-2", "batch_size=4", "precision.scores=raw"]
    keys = {"scorers": ["precision"], "report_every": 2}
    plan = plan_run({"use": str(testbed), "ranks": 2, "zero": 3}, "grad_diff", None, own, keys)
    events = []
    launch(partial(stream_precision, *attempts_of(plan)), 2, events.append)
    run(testbed, tmp_path, "precision.scores=raw")
    expected = pd.read_parquet(tmp_path / "steps.parquet")["precision"].tolist()
    assert events == pytest.approx(expected, abs=1e-3)
    assert events[1] != 0.5
