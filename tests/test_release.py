"""What release 0.1.0 offered and stored keeps working. tests/released holds what it made."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from lacuna.methods import LOCALIZERS, METHODS
from lacuna.methods.gradient import GradDiff
from lacuna.training import loop
from orchestrator import load_results, pareto_front, run_sweep, running
from orchestrator.cli.commands import app
from orchestrator.cli.run_flags import plan_run
from orchestrator.config.identity import code_hash
from orchestrator.planning.planner import plan_sweep
from orchestrator.scheduling.scheduler import TrialScheduler
from orchestrator.storage.run_folder import RunFolder
from tests.support import pinned
from tests.support.public_names import public_names

RELEASED = Path(__file__).with_name("released")
IDS = json.loads((RELEASED / "trial_ids.json").read_text())
RUNS = {"grid": 5, "optuna": 4, "kept": 1}


def id_of(case):
    method, _, localizer = case.partition("+")
    plan = pinned.plan_for({"use": method, "localizer": localizer or None})
    return plan.manifest.trials[0].trial_id


def test_every_public_name_is_still_there():
    assert set((RELEASED / "public_names.txt").read_text().splitlines()) <= set(public_names())


def test_every_built_in_has_its_released_id():
    assert {case: id_of(case) for case in IDS} == IDS


def test_every_built_in_declares_its_own_version():
    assert all(vars(cls)["version"] >= 1 for cls in (METHODS | LOCALIZERS).values())


def test_a_plugin_may_have_a_hyperparameter_called_version():
    class Mine(GradDiff):
        version: int = 7

    assert Mine(version=8).model_dump()["version"] == 8


def test_a_search_is_stored_under_its_released_key(tmp_path):
    stored = json.loads((RELEASED / "runs" / "optuna" / "run.json").read_text())["searches"]
    scheduler = TrialScheduler(plan_sweep(RELEASED / "runs" / "optuna.yaml"), RunFolder(tmp_path))
    assert scheduler.manifest.searches.keys() == stored.keys() != set()


def test_a_new_version_changes_the_ids_of_its_class_and_subclasses_only(monkeypatch):
    monkeypatch.setattr("lacuna.plugins.plugin.code_hash", code_hash.__wrapped__)
    monkeypatch.setattr(GradDiff, "version", 2)
    changed = {case for case in IDS if id_of(case) != IDS[case]}
    assert changed == {"grad_diff", "grad_ascent", "oracle_grad"}
    monkeypatch.setattr(loop, "VERSION", 2)
    assert id_of("simnpo") != IDS["simnpo"]


@pytest.mark.parametrize("case", pinned.CASES)
def test_one_id_always_stands_for_the_same_losses(case):
    """If this fails, stored trials are stale: raise the class's `version`, or training's."""
    trial_id, values = pinned.losses(case)
    expected = json.loads(pinned.FILE.read_text())[trial_id]
    assert values == pytest.approx(expected, rel=1e-3, abs=1e-5)


def test_lacuna_run_resumes_with_the_default_scorers_that_it_recorded(tmp_path):
    def scorers(**keys):
        settings = ["steps=1", "relearn.steps=1", "precision.scores=raw"]
        running.run_plan(plan_run({"use": "tiny"}, "npo", None, settings, keys), tmp_path)
        return list(RunFolder(tmp_path).read_manifest().scorers)

    released = ["recall", "utility", "precision", "relearn"]
    assert scorers(scorers=released) == scorers() == released
    assert len(list(tmp_path.glob("trials/*"))) == 1


@pytest.mark.parametrize("name", RUNS)
def test_a_released_run_folder_opens_reports_and_resumes_with_no_trial(name, tmp_path, monkeypatch):
    def refuse(_address):
        raise AssertionError("the sweep wants to run a trial")

    monkeypatch.setattr(running, "ray_cluster", refuse)
    folder = shutil.copytree(RELEASED / "runs", tmp_path / "runs") / name
    stored = {file: file.read_bytes() for file in folder.glob("[tw]*/**/*.*")}
    expected = pd.read_parquet(folder / "results.parquet")
    assert list(expected["status"]) == ["done"] * RUNS[name]

    def assert_as_released(results):
        pd.testing.assert_frame_equal(results[expected.columns], expected, check_dtype=False)

    assert_as_released(load_results(folder))
    assert len(pareto_front(expected, require={})) >= 1
    verdicts = ["leaks" if share < 1 else "inconclusive" for share in expected["forgetting"]]
    assert list(load_results(folder)["verdict"]) == verdicts
    app(["report", str(folder)], standalone_mode=False)
    assert expected["trial_id"][0] in (folder / "report.html").read_text()
    assert_as_released(run_sweep(folder.with_suffix(".yaml"), folder))
    assert {file: file.read_bytes() for file in folder.glob("[tw]*/**/*.*")} == stored
    assert json.loads((folder / "run.json").read_text())["versions"].keys() >= {
        "lacuna-sweep",
        "torch",
        "deepspeed",
    }
