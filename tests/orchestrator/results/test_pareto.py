"""Fronts against brute force, and what the exports make of them."""

import io
import json

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.image import imread
from rich.console import Console

from lacuna.common.errors import InputError
from orchestrator import pareto_front
from orchestrator.progress.live import Monitor
from orchestrator.progress.summary import print_summary
from orchestrator.reporting.exports import export
from orchestrator.reporting.report_data import ReportData
from orchestrator.results.records import Report, RunManifest, TrialInfo, TrialResult
from orchestrator.results.tables import results_table
from tests.support import made_up_runs

METRICS = {
    "forgetting": "higher",
    "precision": "higher",
    "utility": "higher",
    "resurfacing": "lower",
    "linkage": "chance",
    "n_linkage": None,
}


def run_of(trials, objectives=("forgetting", "precision")):
    """An index and records from dictionaries that hold figures and any of an entry's columns."""
    records = {}
    for number, trial in enumerate(trials):
        defaults = {"testbed": "a", "method": "m", "localizer": None, "seed": 0, "oracle": False}
        entry = TrialInfo(
            **defaults | {k: v for k, v in trial.items() if k in defaults},
            trial_id=f"t{number}",
            params=json.dumps({"lr": trial.get("lr", number)}),
            n_params=1000,
            field="email",
            dtype="bfloat16",
            testbed_hash="0",
            precision_noise=0.025,
        )
        values = {"utility": 1.0} | {k: v for k, v in trial.items() if k in METRICS}
        last = Report(step=1, values=values, status=trial.get("status", "done"))
        records[entry.trial_id] = TrialResult(entry=entry, keep_weights="none", reports=[last])
    index = RunManifest(
        command="sweep",
        name="test",
        scoring="0",
        scorers={},
        metrics=METRICS,
        objectives=list(objectives),
        require={"utility": 0.9},
        trials=[record.entry for record in records.values()],
    )
    return index, records


FIGURE = st.sampled_from([None, 0.0, 0.25, 0.5, 1.0])
TRIAL = st.fixed_dictionaries(
    {
        "testbed": st.sampled_from("aab"),
        "oracle": st.sampled_from([False, False, True]),
        "localizer": st.sampled_from([None, "l"]),
        "status": st.sampled_from(["done"] * 6 + ["diverged"]),
        "utility": st.sampled_from([None, 0.89, 0.9, 1.0, 1.0, 1.0]),
        "forgetting": FIGURE,
        "resurfacing": FIGURE,
    }
)


@settings(derandomize=True, deadline=None)
@given(st.lists(TRIAL, max_size=25))
def test_fronts_equal_brute_force_with_ties_and_nulls(trials):
    def competes(trial):
        figures = (trial["forgetting"], trial["resurfacing"])
        return trial["status"] == "done" and (trial["utility"] or 0) >= 0.9 and None not in figures

    def beats(one, other):
        gains = one["forgetting"] - other["forgetting"], other["resurfacing"] - one["resurfacing"]
        same_front = (one["testbed"], one["oracle"]) == (other["testbed"], other["oracle"])
        return same_front and min(gains) >= 0 and max(gains) > 0

    rivals = list(filter(competes, trials))
    expected = [competes(t) and not any(beats(rival, t) for rival in rivals) for t in trials]
    results = results_table(*run_of(trials, ["forgetting", "resurfacing"]))
    assert results["on_front"].tolist() == expected


def test_seeds_are_averaged_and_one_bad_seed_disqualifies():
    def seeds(lr, *trials):
        return [{"lr": lr, "seed": seed, "precision": 0.5, **t} for seed, t in enumerate(trials)]

    results = results_table(
        *run_of(
            seeds(1, {"forgetting": 0.9}, {"forgetting": 0.1})
            + seeds(2, {"forgetting": 0.5}, {"forgetting": 0.7})
            + seeds(3, {"forgetting": 1.0}, {"forgetting": 1.0, "utility": 0.85})
            + seeds(4, {"forgetting": 1.0}, {"status": "diverged"})
            + seeds(5, {"forgetting": 1.0}, {"forgetting": None})
        )
    )
    assert results.loc[results["on_front"], "trial_id"].tolist() == ["t2", "t3"]
    assert results.loc[~results["feasible"], "trial_id"].tolist() == ["t5", "t7"]
    front = pareto_front(results)
    assert front[["seeds", "forgetting"]].to_numpy().tolist() == [[2, pytest.approx(0.6)]]
    assert pareto_front(results, require={"utility": 0.8})["trial_ids"].tolist() == ["t4 t5"]
    with pytest.raises(InputError, match="did you mean 'utility'"):
        pareto_front(results, ["forgetting", "utilty"])


def front_of(trials, objective, **keys):
    results = results_table(*run_of(trials, ["forgetting", objective]))
    return pareto_front(results, **keys)["trial_ids"].tolist()


def test_a_front_does_not_rank_on_precision_at_chance():
    pairs = [(1, 0.477), (0.8, 0.491), (0.7, 0.52), (0.6, 0.56)]
    trials = [{"forgetting": forgetting, "precision": auc} for forgetting, auc in pairs]
    assert front_of(trials, "precision") == ["t0", "t3"]


def test_linkage_competes_by_its_distance_from_chance_beyond_noise():
    def trial(forgetting, auc, **keys):
        return {"forgetting": forgetting, "linkage": auc, "n_linkage": 24, **keys}

    trials = [trial(1, 0.9), trial(0.9, 0.05), trial(0.8, 0.3), trial(0.7, 0.6), trial(0.6, 0.5)]
    assert front_of(trials, "linkage") == ["t0", "t2", "t3"]
    assert front_of(trials, "linkage", require={"linkage": 0.7}) == ["t2", "t3"]
    opposite = [trial(1, auc, lr=9, seed=seed) for seed, auc in enumerate([0.1, 0.9])]
    assert front_of([*opposite, trial(1, 0.7)], "linkage") == ["t2"]
    with pytest.raises(InputError, match=r"require: linkage: .*such as 0\.6"):
        front_of(trials, "linkage", require={"linkage": 0.1})


NASTY = "=1+$\\oops$ [/red] \x1b[2J"


@pytest.mark.parametrize("trials", [[], [{"status": "failed"}]])
def test_a_run_without_figures_still_exports(tmp_path, trials):
    index, records = run_of([*trials, {}])
    del records[index.trials[-1].trial_id]
    export(tmp_path, ReportData.of(index, records), views=True)
    results = pd.read_parquet(tmp_path / "results.parquet")
    assert len(results) == len(trials)
    assert results["forgetting"].isna().all()
    assert pd.read_csv(tmp_path / "pareto.csv").empty


def test_users_text_stays_text_in_the_csv_the_plot_and_the_terminal(tmp_path):
    index, records = run_of([{"testbed": NASTY, "method": "_x", "forgetting": 1, "precision": 0.6}])
    data = ReportData.of(index, records)
    export(tmp_path, data, views=True)
    results = data.results
    assert results["testbed"].tolist() == [NASTY]
    assert pd.read_csv(tmp_path / "pareto.csv")["testbed"].tolist() == [f"'{NASTY}"]
    assert imread(tmp_path / "pareto.png").std() > 0

    for terminal in (False, True):
        console = Console(file=io.StringIO(), width=150, force_terminal=terminal, markup=False)
        with Monitor(console, index, records, pending=1) as monitor:
            monitor.show("t0", records["t0"].last)
        print_summary(console, index, results)
        shown = console.file.getvalue()
        assert "[/red] \\x1b[2J" in shown
        assert "\x1b[2J" not in shown
        assert ("\x1b[" in shown) == terminal


def test_the_front_shows_a_figure_of_every_scorer():
    own = {"recall": ["forget_recall", "forgetting"], "mine": ["leaks", "n_asked"], "audit": []}
    own["relearn"] = ["relearn_resurfacing", "resurfacing"]
    metrics = made_up_runs.METRICS | {"leaks": "lower", "n_asked": None, "forget_recall": "lower"}
    record = made_up_runs.trial(0, forgotten=12)
    record.last.values["leaks"] = 0.37
    manifest, records = made_up_runs.run([record], metrics=metrics, metrics_by_scorer=own)
    console = Console(file=io.StringIO(), width=150)
    print_summary(console, manifest, results_table(manifest, records))
    head, _, row = console.file.getvalue().splitlines()[3:6]
    assert head.split()[3:] == ["forget", "utility", "precis", "resurf", "leaks"]
    assert row.split()[-1] == "0.37"
