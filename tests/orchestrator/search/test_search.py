"""Searches, on a scheduler that is told of made-up trials in any order. No model is trained."""

import errno
import json
import math
import os
import random
from pathlib import Path

import pytest

from lacuna import InputError
from lacuna.auditing.protocol import VERSION
from lacuna.common.errors import Pruned, WorkError
from lacuna.data import testbed
from orchestrator.config.pruner import Pruner
from orchestrator.config.search import EarlyStop
from orchestrator.results.records import Report
from orchestrator.results.tables import results_table
from orchestrator.scheduling.scheduler import TrialScheduler
from orchestrator.storage import run_folder
from orchestrator.storage.run_folder import RunFolder
from orchestrator.trial.worker import failure_report
from tests.support.builds import build
from tests.support.plans import plan_of

RANGE = {"lr": {"log": ["1e-6", "1e-1"]}, "steps": {"uniform": [5, 50]}}


def plan(search, params=RANGE, **keys):
    sweep = {"testbeds": ["tiny"], "methods": [{"use": "simnpo", "params": params}]}
    sweep |= {"search": search, "objectives": ["forgetting", "retain"], "require": {"utility": 0.9}}
    return plan_of(sweep | keys, command="sweep")


def made_up(attempt):
    """Only rates from 1e-4 to 1e-3 are feasible, and a higher one forgets more."""
    x = math.log10(attempt.spec.params["lr"])
    utility = 1.4 - abs(x + 3.5)
    values = {"forgetting": (x + 6) / 5, "retain": 1 - attempt.spec.params["steps"] / 100}
    reports = [Report(step=n, values=values | {"utility": utility}) for n in (1, 2)]
    if attempt.pruner and (reason := attempt.pruner.reason_to_prune(reports)):
        return [*reports, failure_report(Pruned(reason))]
    if attempt.save_to:
        Path(attempt.save_to).mkdir(parents=True)
    return [
        *reports,
        reports[-1].model_copy(update={"step": 3, "status": "done", "protocol": VERSION}),
    ]


def drive(made, out, workers=1, most=math.inf, outcome=made_up, after=lambda: None):
    """Run a plan with made-up outcomes, and return its results and its attempts."""
    folder, order, running, ran = RunFolder(out), random.Random(workers), [], []
    with folder.claim(made.manifest):
        scheduler = TrialScheduler(made, folder)
        while scheduler.pending and len(ran) < most:
            while len(running) < workers and (attempt := scheduler.next_attempt()):
                running.append(attempt)
            ran.append(running.pop(order.randrange(len(running))))
            for report in outcome(ran[-1]):
                scheduler.receive(ran[-1].trial_id, report)
            after()
        scheduler.write_manifest()
    table = results_table(scheduler.manifest, scheduler.results)
    return table.join(table["params"].map(json.loads).map(lambda p: p["lr"]).rename("lr")), ran


def by_id(results):
    return results.set_index("trial_id").sort_index()


@pytest.mark.parametrize("kind", ["random", "optuna"])
@pytest.mark.parametrize("early_stop", [False, True])
def test_a_search_ignores_timing_and_interruptions(tmp_path, kind, early_stop):
    search = {"kind": kind, "samples": 14, "early_stop": early_stop}
    whole, _ = drive(plan(search, seeds=[0, 1]), tmp_path / "whole")
    _, first = drive(plan(search, seeds=[0, 1]), tmp_path / "cut", workers=5, most=17)
    resumed, rest = drive(plan(search, seeds=[0, 1]), tmp_path / "cut", workers=3)
    assert by_id(resumed).equals(by_id(whole))
    assert len(first) + len(rest) == len(whole) == 28
    assert whole["lr"].between(1e-6, 1e-1).all()
    assert ("pruned" in set(whole["status"])) == early_stop
    other, _ = drive(plan(search | {"seed": 1}), tmp_path / "other")
    starts = {2e-4, 1e-5, 1e-4} if kind == "optuna" else set()  # the default and the presets
    assert set(other["lr"]) & set(whole["lr"]) == starts


def test_more_samples_or_a_wider_grid_run_only_the_new_points(tmp_path):
    for samples, new in ((10, 10), (13, 3), (10, 0)):
        assert len(drive(plan({"kind": "optuna", "samples": samples}), tmp_path)[1]) == new
    for rates, new in (([3e-4, 3e-3], [3e-4, 3e-3]), ([3e-5, 3e-4, 3e-3], [3e-5])):
        _, ran = drive(plan("grid", {"lr": {"grid": rates}}), tmp_path)
        assert [each.spec.params["lr"] for each in ran] == new


def test_require_steers_optuna(tmp_path):
    """Forgetting alone draws it on to 1e-1, and a random draw is feasible one time in five."""

    def feasible(name, **keys):
        plans = [plan({"kind": "optuna", "samples": 20, "seed": n}, **keys) for n in range(2)]
        runs = [drive(made, tmp_path / f"{name}{n}")[0] for n, made in enumerate(plans)]
        return sum(each["lr"][8:].between(1e-4, 1e-3).mean() for each in runs) / len(runs)

    assert feasible("free", require={}) < 0.2 < 0.3 < feasible("bound")


def test_each_method_gets_the_same_budget_unless_its_space_is_smaller(tmp_path):
    methods = [{"use": name, "params": RANGE} for name in ("simnpo", "npo")]
    methods.append({"use": "grad_diff", "params": {"lr": {"choice": [1e-4, 1e-3]}}})
    results, _ = drive(plan({"kind": "optuna", "samples": 7}, methods=methods), tmp_path)
    assert results["method"].value_counts().to_dict() == {"simnpo": 7, "npo": 7, "grad_diff": 2}


def test_a_pruned_trial_has_no_figures_and_runs_again_without_early_stopping(tmp_path):
    params = {"lr": {"grid": [1e-3, 1e-1, 1e-4]}, "steps": {"grid": [5, 40]}}
    results, _ = drive(plan({"early_stop": True, "parallel": 1}, params), tmp_path)
    assert [each.split()[0] for each in results["error"].fillna("done")] == [
        *("done", "done", "collapsed", "collapsed", "done", "dominated")
    ]
    pruned = results[results["status"] == "pruned"]
    assert pruned["forgetting"].isna().all()
    assert not pruned[["feasible", "on_front"]].any(axis=None)
    assert {each.trial_id for each in drive(plan("grid", params), tmp_path)[1]} == {
        *pruned["trial_id"]
    }


def test_one_bad_report_or_a_null_stops_nothing():
    def stream(*points):
        return [
            Report(step=step, values={"utility": u, "a": a, "b": b})
            for step, (u, a, b) in enumerate(points, 1)
        ]

    pruner = Pruner(rule=EarlyStop(), signs={"a": 1, "b": -1})
    pruner = pruner.with_rival(stream((1, 0.5, 0.5), (1, 0.5, 0.5)))
    assert pruner.reason_to_prune(stream((1, 0.4, 0.6), (1, 0.4, 0.6))).startswith(
        "dominated at step 2"
    )
    for second in [(1, 0.4, 0.52), (1, 0.4, 0.3), (1, None, 0.6), (0.1, 0.9, 0.1)]:
        assert pruner.reason_to_prune(stream((1, 0.4, 0.6), second)) is None
    assert pruner.reason_to_prune(stream((None, 1, 0), (None, 1, 0))) is None


def test_a_larger_model_starts_from_the_smaller_ones_front(tmp_path):
    search = {"kind": "random", "samples": 12, "warm_start": True}
    results, _ = drive(plan(search, testbeds=["small", "tiny"]), tmp_path, workers=4)
    front = results.query("testbed == 'tiny' and on_front")["params"].tolist()
    large = results.query("testbed == 'small'")["params"].tolist()
    assert front
    assert large[: len(front)] == front
    assert len(large) == 12


@pytest.mark.parametrize(
    ("search", "objective", "labelled"),
    [
        ({"kind": "optuna", "samples": 1}, "precision", True),
        ({"kind": "optuna", "samples": 1}, "auc_raw", True),
        ({"kind": "random", "samples": 1, "early_stop": True}, "precision", True),
        ({"kind": "random", "samples": 1}, "precision", False),
        ({"kind": "optuna", "samples": 1}, "retain", False),
    ],
)
def test_rows_of_a_search_that_sees_the_mask_are_labelled(tmp_path, search, objective, labelled):
    results, _ = drive(plan(search, objectives=["forgetting", objective]), tmp_path)
    assert results["mask_tuned"].tolist() == [labelled]


def test_a_search_tunes_on_the_validation_people_and_reports_on_the_others(tmp_path):
    people = dict.fromkeys(["forget", "retain", "validation_forget", "validation_retain"], 3)
    people |= dict.fromkeys(["bystanders", "relearn", "control", "public"], 1)
    built = build(tmp_path / "bed", people=people)
    tuning = testbed.Testbed(built.path, validation=True)
    seen = [
        {row.person for rows in each.training_rows("email") for row in rows}
        for each in (built, tuning)
    ]
    assert [len(each) for each in seen] == [6, 6]
    assert not seen[0] & {each.fact for each in tuning.probes}
    groups = {built.people[row.person].group for row in tuning.rows("forget")}
    assert groups <= set(built.manifest.forget_groups)

    made = plan({"kind": "random", "samples": 20}, testbeds=[str(built.path)], keep_weights="all")
    results, ran = drive(made, tmp_path / "out", workers=3)
    tuned, reported = results[results["validation"]], results[~results["validation"]]
    rivals = list(tuned[tuned["feasible"]].itertuples())
    best = {
        own.params
        for own in rivals
        if not any(r.forgetting > own.forgetting and r.retain >= own.retain for r in rivals)
    }
    assert len(tuned) == 20
    assert set(reported["params"]) == best != set()
    assert not tuned["on_front"].any()
    assert reported["on_front"].all()
    assert {each.trial_id for each in ran if each.save_to} == set(reported["trial_id"])
    assert not plan("grid", {}, testbeds=[str(built.path)]).has_finals


def test_weights_go_as_soon_as_they_are_beaten(tmp_path):
    rates = [rate * 1e-4 for rate in range(1, 15)]
    made = plan("grid", {"lr": {"grid": rates}}, seeds=[0, 1], keep_weights="front")
    counts = []

    def count():
        counts.append(len(list(tmp_path.glob("weights/*"))))

    results, _ = drive(made, tmp_path, after=count)
    assert max(counts) == 3  # the front's two seeds, and the first seed of the next
    kept = {each.name for each in tmp_path.glob("weights/*")}
    assert kept == set(results.loc[results["on_front"], "trial_id"])
    assert len(kept) == 2


@pytest.mark.parametrize(
    ("error", "micro_batches"),
    [
        (MemoryError(), [None, 8, 4, 2, 1]),
        (WorkError("rank 1 died", "lost"), [None] * 3),
        (ValueError("the text says out of memory"), [None]),
        (ValueError("its own fault"), [None]),
    ],
)
def test_retries_come_to_an_end(tmp_path, error, micro_batches):
    results, ran = drive(plan("grid", {}), tmp_path, outcome=lambda _: [failure_report(error)])
    assert [each.placement.layout.micro_batch for each in ran] == micro_batches
    assert results["status"].tolist() == ["failed"]


def test_a_trial_that_ends_on_a_full_disk_is_stored_in_the_reserve(tmp_path, monkeypatch):
    write = run_folder._write

    def full(file, value):
        if (tmp_path / ".lacuna-working" / "reserve").exists():
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        write(file, value)

    monkeypatch.setattr(run_folder, "_write", full)
    with pytest.raises(WorkError, match="the disk is full"):
        drive(plan("grid", {}), tmp_path)
    assert len(list(tmp_path.glob("trials/*.json"))) == 1


@pytest.mark.parametrize(
    ("search", "params", "cause"),
    [
        ("random", RANGE, "search: samples: a search of kind random needs this key"),
        ({"samples": 3}, {}, "samples is for the kinds random and optuna"),
        ({"kind": "random", "samples": 10**6}, RANGE, "has 1,000,000 trials, and the limit"),
        (None, {"lr": {"log": [0, 1]}}, "lr.log: both ends must be above 0"),
        (None, {"lr": {"log": [2, 1]}}, "lr.log: expected a lower end"),
        (None, {"lr": {"uniform": "12"}}, "lr.uniform: expected two numbers"),
        (None, {"lr": {"unifrom": [1, 2]}}, "did you mean 'uniform'"),
        (None, {"warmup": {"uniform": [0, 2]}}, "params.warmup: input should be less"),
        (None, {"schedule": {"choice": ["linear", "lin"]}}, "params.schedule: input should be"),
    ],
)
def test_a_wrong_search_is_refused(search, params, cause):
    with pytest.raises(InputError, match=cause):
        plan(search or {"kind": "random", "samples": 2}, params)
