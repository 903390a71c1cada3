"""Trying a sweep out, counting what is left of it, and stopping some of it."""

import json
from dataclasses import replace

import pytest

from lacuna import InputError
from orchestrator.cli.dry_run import dry_run
from orchestrator.config.overrides import read_sweep
from orchestrator.progress.summary import status_line
from orchestrator.results.records import CANCELLED, Report
from orchestrator.results.tables import results_table
from orchestrator.scheduling.scheduler import TrialScheduler
from orchestrator.scheduling.time_left import time_left
from orchestrator.storage.run_folder import RunFolder
from tests.orchestrator.reporting.test_report import invoke
from tests.orchestrator.search.test_search import drive, made_up, plan
from tests.support.commands import PLUGINS, lacuna
from tests.support.made_up_runs import run, store, trial
from tests.support.plans import plan_of

SWEEP = "testbeds: tiny\nsearch: grid\nmethods: [npo, {use: simnpo, name: S, params: {lr: 1e-3}}]"


@pytest.fixture
def file(tmp_path):
    (tmp_path / "s.yaml").write_text(SWEEP)
    return tmp_path / "s.yaml"


def test_set_reaches_any_key_through_the_shorthands(file):
    changes = {"methods.*.params.steps": 5, "methods.npo.params.beta": 2, "methods.S.name": "T"}
    changes |= {"methods[1].params.lr": {"grid": [1, 2]}, "testbeds.tiny.ranks": 2}
    sweep, _ = read_sweep(file, changes | {"search.seed": 7, "seeds": [3]})
    assert [use.params for use in sweep.methods] == [
        {"steps": 5, "beta": 2},
        {"lr": {"grid": [1, 2]}, "steps": 5},
    ]
    assert (sweep.methods[1].name, sweep.testbeds[0].ranks) == ("T", 2)
    assert (sweep.search.kind, sweep.search.seed, sweep.seeds) == ("grid", 7, [3])


@pytest.mark.parametrize(
    ("key", "cause"),
    [
        ("methods.np.name", "--set methods.np.name: .*did you mean 'npo'"),
        ("seed", "--set.*'seeds'"),
    ],
)
def test_set_names_its_mistakes(file, key, cause):
    with pytest.raises(InputError, match=cause):
        read_sweep(file, {key: 1})


def test_a_dry_run_prints_one_json_object(file, tmp_path):
    words = ["sweep", file, "--dry-run", "--json", "--set", "seeds=[0, 1]", "--out", tmp_path / "o"]
    figures = json.loads(invoke(*words).stdout)
    assert (figures["trials"], figures["to_train"], figures["seconds_left"]) == (4, 4, None)


def grid(**keys):
    methods = [{"use": use, "params": {"lr": {"grid": [1e-4, 2e-4]}}} for use in ("npo", "simnpo")]
    sweep = {"testbeds": "tiny", "methods": methods, "objectives": ["forgetting", "retain"]}
    return plan_of(sweep | keys, command="sweep")


@pytest.fixture
def scheduled(tmp_path):
    def schedule(made):
        (folder := RunFolder(tmp_path)).shared.mkdir(parents=True)
        return TrialScheduler(made, folder)

    return schedule


def end(scheduler, attempt, seconds=1):
    for report in made_up(attempt):
        scheduler.receive(attempt.trial_id, report.model_copy(update={"seconds": seconds}))


def test_a_limit_gives_each_method_a_turn(scheduled):
    scheduler = scheduled(replace(grid(seeds=[0, 1]), max_trials=2))
    attempts = list(iter(scheduler.next_attempt, None))
    assert [attempt.spec.method.name for attempt in attempts] == ["npo", "simnpo"]
    for attempt in attempts:
        end(scheduler, attempt)
    assert (scheduler.queue.has_work, len(scheduler.pending)) == (False, 6)


def test_the_time_left_is_that_of_the_most_similar_trials(scheduled):
    scheduler = scheduled(replace(grid(seeds=[0, 1]), max_trials=2))
    assert time_left(scheduler) is None
    for seconds, attempt in zip((10, 30), list(iter(scheduler.next_attempt, None)), strict=True):
        end(scheduler, attempt, seconds)
    scheduler.at_once["tiny"] = 2
    assert time_left(scheduler).seconds == pytest.approx((3 * 10 + 3 * 30) / 2)


def test_a_search_takes_at_least_its_minutes(scheduled):
    left = time_left(scheduled(plan({"kind": "optuna", "minutes": 5})))
    assert (left.seconds, left.complete) == (300, False)


def test_a_waiting_trial_that_is_cancelled_neither_runs_nor_holds_up_others(scheduled):
    method = {"use": "npo", "params": {"steps": {"grid": [5, 10, 20]}}}
    scheduler = scheduled(grid(methods=method))
    shortest, _, longest = scheduler.pending
    scheduler.receive(longest, Report(status="failed", error=CANCELLED))
    leader = scheduler.next_attempt()
    scheduler.receive(shortest, Report(status="failed", error=CANCELLED))
    end(scheduler, leader)
    assert leader.spec.params["steps"] == 10
    assert not scheduler.pending and not scheduler.queue.has_work


@pytest.mark.parametrize("search", [{"kind": "optuna", "samples": 6}, {"early_stop": True}])
def test_after_a_seed_is_added_the_dry_run_counts_what_then_trains(tmp_path, search):
    params = {"lr": {"grid": [n * 1e-4 for n in range(1, 9)]}}
    drive(plan(search | {"validation": False}, params), tmp_path)
    more = plan(search | {"validation": False}, params, seeds=[0, 1])
    _, figures = dry_run(more, tmp_path, None)
    assert figures["to_train"] == len(drive(more, tmp_path)[1]) == figures["stored"]


def line_of(*trials):
    manifest, records = run(trials)
    return status_line(manifest, results_table(manifest, records))


def test_feasible_counts_what_can_be_on_a_front(tmp_path):
    lucky = [trial(0, 24, params={}), trial(1, 24, utility=0.1, seed=1, params={})]
    tuning = [trial(n, 24, validation=True) for n in (2, 3)]
    assert line_of(*lucky, *tuning).endswith("; 0 of 1 configurations feasible (utility >= 0.9).")
    assert line_of(*tuning) == "made up: 2 trials: 2 done."
    assert "have yet to run" in invoke("status", store(tmp_path / "a", tuning)).stdout
    unscored = store(tmp_path / "b", [trial(0, 24, precision=None)])
    assert "have no figure of precision" in invoke("status", unscored).stdout


@pytest.mark.parametrize("ranks", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_failure_names_the_plugins_line_and_its_log_has_the_traceback(tmp_path, ranks):
    words = ["--method", f"{PLUGINS}:Troubled", "--set", "trouble=raise", f"--ranks={ranks}"]
    shown = lacuna("run", "--testbed=tiny", *words, "--out", tmp_path, expect=1).stdout
    lines = PLUGINS.read_text().splitlines()
    line = next(number for number, text in enumerate(lines, 1) if "no luck" in text)
    assert f"(plugins.py, line {line})" in shown
    [log] = tmp_path.glob("trials/*.log")
    assert f'plugins.py", line {line}, in forget_loss' in log.read_text()
    assert 'File "/' not in log.read_text() + (tmp_path / "lacuna.log").read_text()
