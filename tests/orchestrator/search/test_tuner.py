"""A search that is given only a method and a time, and its report. No model is trained."""

import json
import math

import optuna
import pandas as pd
import pytest
from scipy.stats import spearmanr

from lacuna import InputError
from lacuna.auditing.protocol import VERSION
from orchestrator import load_results, load_studies, pareto_front
from orchestrator.progress.summary import best_verdicts, tuning_notes
from orchestrator.reporting.against_baseline import BaselineComparison
from orchestrator.reporting.exports import export
from orchestrator.reporting.findings import findings
from orchestrator.reporting.paper_tables import comparison_as_tex
from orchestrator.reporting.report_data import ReportData
from orchestrator.results.pareto import Goal
from orchestrator.results.records import Report
from orchestrator.search.samplers import OptunaSampler
from orchestrator.storage.run_folder import RunFolder
from tests.orchestrator.search.test_search import by_id, drive
from tests.support.plans import plan_of

LR = {"lr": {"log": [1e-5, 1e-3]}}


def plan(methods=("npo",), testbeds="tiny", search=(), **keys):
    search = {"kind": "optuna", "minutes": 2, **dict(search)}
    sweep = {"testbeds": testbeds, "methods": list(methods), "search": search}
    if search["kind"] == "grid" or search.get("confirm") is False:
        sweep["objectives"] = ["forgetting", "bystanders"]
    return plan_of(sweep | keys, command="sweep")


def outcome(attempt, bystanders=1.0):
    """A higher rate forgets more. NPO takes 10 seconds, and any other method 30."""
    spec = attempt.spec
    values = {"forgetting": (math.log10(spec.params["lr"]) + 6) / 4, "bystanders": bystanders}
    scale = spec.auto and (spec.auto.tuned or 0.5)
    keys = {"seconds": 10 if spec.method.name == "npo" else 30, "scale": scale, "step": 1}
    keys |= {"protocol": VERSION, "verdict": "leaks", "evidence": "It leaks.", "status": "done"}
    return [Report(values=values | {"retain": 1, "utility": 1}, **keys)]


def run(made, out, outcome=outcome, **options):
    return drive(made, out, outcome=outcome, **options)


def report(out):
    folder = RunFolder(out)
    return ReportData.of(manifest := folder.read_manifest(), folder.records(manifest))


def test_a_method_and_a_time_are_enough(tmp_path):
    results, ran = run(plan(["npo", "simnpo", "oracle_grad"], seeds=[0, 1]), tmp_path, workers=3)
    tuned, final = results[results["tuning"]], results[~results["tuning"]]
    assert tuned.groupby("method")["seconds"].sum().to_dict() == {"npo": 120, "simnpo": 120}
    assert set(tuned["seed"]) == {0}
    assert tuned.query("method == 'npo'")["lr"].tolist()[:3] == [2e-4, 8e-4, 1e-5]
    assert final["method"].value_counts().to_dict() == {"npo": 6, "simnpo": 6, "oracle_grad": 2}
    best = tuned.query("method == 'npo'").nlargest(3, "forgetting")["lr"]
    assert sorted(final.query("method == 'npo' and seed == 1")["lr"]) == sorted(best)
    assert not results[["validation", "mask_tuned"]].any(axis=None)
    for attempt in ran:
        scorers = {scorer.name for scorer in attempt.scoring.scorers}
        assert scorers == {"recall", "utility"} if attempt.spec.tuning else "audit" in scorers
        assert attempt.spec.method.scale == (1 if attempt.spec.oracle else "auto")
    table = BaselineComparison.of(report(tmp_path)).table.set_index("label")
    assert table["tried"].to_dict() == {"simnpo": 4, "npo": 12, "oracle_grad (oracle)": 1}
    assert table.loc["npo", "chosen_on"] == "the reported people"
    assert "scale=0.5" in table.loc["npo", "command"]


def test_a_timed_search_resumes_with_the_same_points_and_a_scorer_trains_only_the_best(tmp_path):
    whole, _ = run(plan(), tmp_path / "whole")
    _, first = run(plan(), tmp_path / "cut", workers=4, most=7)
    resumed, rest = run(plan(), tmp_path / "cut", workers=2)
    assert by_id(resumed).equals(by_id(whole))
    assert len(first) + len(rest) == len(whole) == 12 + 3
    _, again = run(plan(search={"confirm": {"scorers": ["quantize"]}}), tmp_path / "cut")
    assert [each.spec.tuning for each in again] == [False] * 3


def test_a_timed_search_of_a_broken_method_ends(tmp_path):
    results, _ = run(plan(), tmp_path, outcome=lambda _: [Report(status="failed", error="a bug")])
    assert 8 <= len(results) <= 11


def test_a_wider_range_keeps_what_was_learnt_and_the_edge_is_said(tmp_path):
    entry = {"use": "npo", "params": LR, "start": [{"lr": 1e-3}]}
    narrow, _ = run(plan([entry], search={"confirm": False}), tmp_path)
    assert narrow["lr"][0] == 1e-3
    note = "the best lr of npo is 0.001, at the upper edge of 1e-05 to 0.001"
    assert note in " ".join(tuning_notes(report(tmp_path).manifest, narrow))
    entry["params"] = {"lr": {"log": [1e-5, 1e-2]}, "beta": {"uniform": [0.1, 1]}}
    wide, ran = run(made := plan([entry], search={"confirm": False, "minutes": 3}), tmp_path)
    assert wide["trial_id"][:12].tolist() == narrow["trial_id"].tolist()
    assert len(ran) == 6
    assert made.manifest.ranges[0].high == 1e-2


def test_listed_numbers_are_searched_in_their_order():
    """A higher rate was better in every try. As categories, those say nothing of any other."""
    rates = [1e-5 * (n * 37 % 61) for n in range(1, 61)]
    [study] = plan([{"use": "npo", "params": {"lr": {"grid": rates}}}]).studies
    sampler = OptunaSampler(study.space, Goal({"forgetting": "higher"}, ["forgetting"], {}))
    for told in sorted(rates)[2::5]:
        sampler.tell(study.space.find({"lr": told}), [{"forgetting": told}])
    drawn = [rates[next(sampler.proposals([seed]))["lr"]] for seed in range(10)]
    assert min(drawn) > 4e-4
    assert set(drawn) - set(sorted(rates)[2::5])


def test_one_objective_is_enough(tmp_path):
    results, _ = run(plan(objectives=["forgetting"]), tmp_path)
    assert (
        pareto_front(load_results(tmp_path))["params"].map(json.loads)[0]["lr"]
        == results["lr"].max()
    )
    export(tmp_path, report(tmp_path))
    assert (tmp_path / "pareto.pdf").exists()


def test_the_scale_comes_from_other_people_and_a_runner_up_follows_an_infeasible_winner(tmp_path):
    def harmful(attempt):
        harms = not attempt.spec.validation and attempt.spec.params["lr"] == 1e-3
        return outcome(attempt, bystanders=0.5 if harms else 1)

    entry = {"use": "npo", "params": {"lr": {"grid": [1e-5, 1e-4, 1e-3]}}}
    search = {"validation": True, "confirm": {"best": 1, "seeds": [3, 4]}}
    results, ran = run(plan([entry], search=search), tmp_path, outcome=harmful)
    final = results[~results["tuning"]]
    assert final[["lr", "seed"]].to_numpy().tolist() == [[1e-3, 3], [1e-3, 4], [1e-4, 3], [1e-4, 4]]
    assert [each.spec.auto.tuned for each in ran] == [None] * 3 + [0.5] * 4
    assert [each.spec.auto.for_others for each in ran] == [True] * 3 + [False] * 4
    [row] = BaselineComparison.of(report(tmp_path)).table.to_dict("records")
    assert (json.loads(row["params"])["lr"], row["chosen_on"]) == (1e-4, "other people")
    assert "runner-up" in row["note"]


def test_a_lowered_scale_and_a_short_budget_are_said(tmp_path):
    def lowering(attempt):
        [last] = outcome(attempt)
        return [last if attempt.spec.validation else last.model_copy(update={"scale": 0.25})]

    results, _ = run(plan(search={"minutes": 0.3, "validation": True}), tmp_path, outcome=lowering)
    short, lowered = tuning_notes(report(tmp_path).manifest, results)
    assert "npo had time for only 2 configurations" in short
    assert "2 of 2 reported trials of npo lowered the tuned scale" in lowered
    assert "from 0.50 to 0.25" in lowered
    assert "was lowered on the reported" in comparison_as_tex(
        BaselineComparison.of(report(tmp_path))
    )


def test_lost_bystanders_are_infeasible_and_the_nearest_is_shown(tmp_path):
    def harmful(attempt):
        return outcome(attempt, bystanders=0.8 if attempt.spec.params["lr"] == 1e-4 else 0.3)

    entry = {"use": "npo", "params": {"lr": {"grid": [1e-5, 1e-4, 1e-3]}}}
    results, _ = run(plan([entry]), tmp_path / "harm", outcome=harmful)
    assert not results["feasible"].any()
    [line] = best_verdicts(report(tmp_path / "harm").manifest, results)
    assert "nearest is npo lr=0.0001" in line
    assert "misses the bound on bystanders (it has 0.80)" in line
    unmeasured, _ = run(plan([entry]), tmp_path / "null", outcome=lambda a: outcome(a, None))
    assert unmeasured["feasible"].all()


def test_the_report_shows_every_try_and_optuna_opens_them(tmp_path):
    made = plan([{"use": "npo", "params": LR}], ["tiny", "small"], {"validation": True})
    results, _ = run(made, tmp_path)
    export(tmp_path, report(tmp_path))
    search, importance, sizes = (
        pd.read_csv(tmp_path / f"analysis/{name}.csv") for name in ("search", "importance", "sizes")
    )
    tuned = results.query("tuning and testbed == 'tiny'")
    own = search[search["testbed"] == "tiny"]
    assert own["trial_ids"].tolist() == tuned["trial_id"].tolist()
    assert own["minutes"].tolist() == pytest.approx([n / 6 for n in range(1, 13)])
    assert own["hypervolume"].tolist() == pytest.approx(tuned["forgetting"].cummax().tolist())
    [row] = importance.query("testbed == 'tiny'").to_dict("records")
    assert (row["parameter"], row["configurations"]) == ("lr", 12)
    assert row["rank_correlation"] == pytest.approx(spearmanr(tuned["lr"], tuned["forgetting"])[0])
    assert sizes["testbed"].tolist() == ["tiny", "small"]
    assert sizes["forgetting"][0] == pytest.approx(tuned["forgetting"].max())
    assert (tmp_path / "figures/sizes.pdf").exists()

    storage = f"sqlite:///{tmp_path}/studies.db"
    for _ in range(2):
        load_studies(tmp_path, storage)
    study = optuna.load_study(study_name="s: npo on tiny, email", storage=storage)
    assert [trial.params["lr"] for trial in study.trials] == tuned["lr"].tolist()
    assert [trial.values[0] for trial in study.best_trials] == [tuned["forgetting"].max()]


def test_a_tie_is_reported_as_one(tmp_path):
    entry = {"use": "npo", "params": {"lr": 1e-4, "beta": {"grid": [0.1, 0.2, 0.3]}}}
    run(plan([entry], search={"kind": "grid", "minutes": None}), tmp_path)
    [finding] = findings(data := report(tmp_path))
    assert finding.methods[0].choice.startswith("3 of 3 tie for the best.")
    assert data.tried["best"].all()
    assert data.ranges["edge"].isna().all()


@pytest.mark.parametrize(
    ("entry", "search", "cause"),
    [
        ({"start": {"lr": 1}}, {}, r"start\[0\]: lr: the search tries 1e-05 to 0.0016, which"),
        ({"start": {"gamma": 2}}, {}, "gamma is not searched; give it a range"),
        ({"start": {"bta": 0.2}}, {}, "did you mean 'beta'"),
        ({"start": {"lr": 1e-4}}, {"kind": "grid", "minutes": None}, "start: is for the kinds"),
        ({}, {"kind": "grid"}, "minutes is for the kinds random and optuna"),
        ({}, {"confirm": {"scorers": ["audt"]}}, r"search.confirm: scorers\[0\].use: unknown"),
    ],
)
def test_a_wrong_start_or_budget_is_refused(entry, search, cause):
    with pytest.raises(InputError, match=cause):
        plan([{"use": "npo", **entry}], search=search)
