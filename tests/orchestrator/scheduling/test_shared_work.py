"""Work that trials share is done once, and changes no figure."""

import pandas as pd
import pytest

from lacuna.methods.localizers.gradients import Contrast
from lacuna.training.engine import Engine
from orchestrator.running import run_plan
from orchestrator.trial.branches import Branch
from tests.support.plans import plan_of

RAW = {"use": "precision", "params": {"scores": "raw"}}


def tables(folder, params, localizer=None):
    """Runs a grid without Ray. Each table is sorted, and has no times."""
    method = {"use": "npo", "params": {"batch_size": 2, **params}, "localizer": localizer}
    keys = {"testbeds": ["tiny"], "methods": method, "scorers": [RAW], "report_every": 2}
    run_plan(plan_of(keys, folder), folder)
    found = (pd.read_parquet(folder / f"{name}.parquet") for name in ("results", "steps"))
    return [each.drop(columns="seconds") for each in found]


def assert_same(together, alone):
    for number, table in enumerate(together):
        expected = pd.concat([each[number] for each in alone], ignore_index=True)
        pd.testing.assert_frame_equal(table, expected, check_exact=True)


@pytest.fixture
def updates(monkeypatch):
    made, step = [], Engine.step
    monkeypatch.setattr(Engine, "step", lambda *a, **k: made.append(None) or step(*a, **k))
    return made


@pytest.mark.parametrize(
    ("params", "count"), [({}, 5), ({"lora": 2}, 5), ({"schedule": "linear"}, 2 + 3 + 5)]
)
def test_a_grid_over_steps_is_one_training_run(tmp_path, updates, params, count):
    together = tables(tmp_path / "grid", params | {"steps": {"grid": [2, 3, 5]}})
    assert len(updates) == count
    assert_same(together, [tables(tmp_path / str(n), params | {"steps": n}) for n in (2, 3, 5)])


def test_a_trial_that_finds_no_branch_trains_by_itself(tmp_path, updates, monkeypatch):
    monkeypatch.setattr(Branch, "write", lambda *_: None)
    together = tables(tmp_path / "grid", {"steps": {"grid": [1, 2]}})
    assert len(updates) == 1 + 2
    assert_same(together, [tables(tmp_path / str(n), {"steps": n}) for n in (1, 2)])


def test_a_localizer_runs_once_for_all_rates(tmp_path, monkeypatch):
    calls, locate = [], Contrast.locate_with_scores
    monkeypatch.setattr(Contrast, "locate_with_scores", lambda *a: calls.append(0) or locate(*a))
    rates = [1e-4, 1e-3]
    together = tables(tmp_path / "grid", {"steps": 1, "lr": {"grid": rates}}, "contrast")
    assert len(calls) == 1
    assert_same(
        together, [tables(tmp_path / str(lr), {"steps": 1, "lr": lr}, "contrast") for lr in rates]
    )


@pytest.mark.parametrize(
    ("params", "count"),
    [({"steps": {"grid": [2, 3]}}, 3), ({"steps": 3, "schedule": "linear"}, 3)],
)
def test_a_grid_over_scales_is_one_training_run(tmp_path, updates, params, count):
    params = {"lr": 1e-2, **params}
    together = tables(tmp_path / "grid", params | {"scale": {"grid": [0.5, 1, 0.25]}})
    assert len(updates) == count
    steps = params["steps"]["grid"] if isinstance(params["steps"], dict) else [params["steps"]]
    alone = [
        tables(tmp_path / f"{n}-{scale}", params | {"steps": n, "scale": scale})
        for n in steps
        for scale in (0.5, 1, 0.25)
    ]
    assert_same(together, alone)
    assert together[0]["scale"].tolist() == [0.5, 1, 0.25] * len(steps)
