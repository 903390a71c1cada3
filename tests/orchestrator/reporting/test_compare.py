"""`lacuna compare`: its statistics, its choice of settings, and its files."""

import runpy

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from orchestrator.reporting.against_baseline import BaselineComparison
from orchestrator.reporting.paired import linearised, paired_difference
from orchestrator.reporting.report_data import ReportData
from tests.support.commands import ROOT, lacuna
from tests.support.made_up_runs import METRICS, PEOPLE, linkage_rows, run, store, trial


def table_of(records, *choices, **changes):
    comparison = BaselineComparison.of(ReportData.of(*run(records, **changes)), *choices)
    return comparison.table.set_index("label")


def on_seeds(methods, seeds=2):
    """Each method's figures are the same on every seed."""
    return [
        trial(f"{number}-{seed}", *figures, method=method, seed=seed, params={})
        for number, (method, figures) in enumerate(methods.items())
        for seed in range(seeds)
    ]


def test_one_seed_gives_the_paired_t_test():
    first, second = np.random.default_rng(0).normal(size=(2, 1, 24))
    found, wanted = paired_difference(first - second), stats.ttest_rel(first[0], second[0])
    assert found.p == pytest.approx(wanted.pvalue)
    assert found.interval(0.05) == pytest.approx(tuple(wanted.confidence_interval()))


def test_seeds_and_people_both_add_variance():
    """By hand, the mean squares are 24 for seeds, 14 for people and 2 for the residual."""
    found = paired_difference(np.array([[0.0, 2, 4], [4, 4, 10]]))
    margin = np.sqrt((24 * stats.t.isf(0.025, 1) ** 2 + 12 * stats.t.isf(0.025, 2) ** 2) / 6)
    assert found.interval(0.05) == pytest.approx((4 - margin, 4 + margin))
    assert found.interval(found.p)[0] == pytest.approx(0, abs=1e-9)


def test_people_who_all_agree_leave_room_for_others():
    assert paired_difference(np.zeros((3, 24))).interval(0.05)[1] == pytest.approx(3 / 24, rel=0.05)


def test_a_linearised_ratio_keeps_its_value():
    found = linearised(np.array([[1.0, 0, 2]]), np.array([[2.0, 0, 2]]))
    assert found.tolist() == [pytest.approx([0.375, 0.75, 1.125])]


@pytest.mark.parametrize("metric", ["forgetting", "linkage"])
@pytest.mark.parametrize("seeds", [3, 5])
def test_equal_methods_are_called_different_at_most_one_time_in_twenty(seeds, metric):
    called_different = runpy.run_path(ROOT / "benchmarks" / "comparison.py")["called_different"]
    means = (0.5, 0.5) if metric == "forgetting" else (0.92, 0.92)
    assert 0.01 < called_different(1500, metric, seeds, 24, means, (0.7, 0.4)) < 0.06


def test_the_interval_is_corrected_for_the_number_of_comparisons():
    table = table_of(on_seeds({"b": (12,), "simnpo": (6,), "c": (7,)}), None, ["forgetting"])
    wanted = stats.ttest_rel(*(1.0 * (np.arange(PEOPLE) < k) for k in (12, 6)))
    row = table.loc["b"]
    assert list(table.index) == ["simnpo", "b", "c"]
    assert row["forgetting_p"] == pytest.approx(2 * wanted.pvalue)
    ends = row["forgetting_difference_low"], row["forgetting_difference_high"]
    assert ends == pytest.approx(tuple(wanted.confidence_interval(0.975)))
    assert list(table["forgetting_outcome"][1:]) == ["better", "no clear difference"]


def test_a_scorers_p_value_is_not_that_of_a_difference():
    records = [trial(0, 2, method="simnpo"), trial(1, 24, method="b")]
    for record in records:
        record.last.values |= {"linkage": 0.9, "linkage_p": 0.001}
    metrics = METRICS | {"linkage": "chance", "linkage_p": None}
    table = table_of(records, "simnpo", ["linkage"], metrics=metrics)
    assert table.loc["b", "linkage_difference"] == 0 and table["linkage_p"].isna().all()


def test_one_seed_gives_each_difference_and_no_outcome():
    records = [trial(0, 2, method="simnpo"), trial(1, 24, precision=0.8, method="b")]
    row = table_of(records).loc["b"]
    assert list(row.filter(regex="_difference$")) == pytest.approx([22 / 24, 0.3])
    assert row.filter(regex="_(outcome|p|difference_low|difference_high)$|note").isna().all()


def test_the_interval_of_a_difference_of_shares_stays_possible():
    records = [trial(n, k, method="simnpo", seed=n, params={}) for n, k in enumerate([2, 22])]
    row = table_of([*records, *on_seeds({"b": (12,)})]).loc["b"]
    assert (row["forgetting_difference_low"], row["forgetting_difference_high"]) == (-1, 1)


def test_a_margin_for_counts_is_not_applied_to_linkage():
    records = on_seeds({"simnpo": (24,), "b": (24,)}, seeds=3)
    noise = np.random.default_rng(0).normal(0, 0.02, (6, PEOPLE))
    for record, mean, own in zip(records, [0.99] * 3 + [0.92] * 3, noise, strict=True):
        values = np.minimum(1, mean + own)
        record.last.values["linkage"] = values.mean()
        record.last.people += linkage_rows("linkage", values)
    table = table_of(records, None, ["linkage"], metrics=METRICS | {"linkage": "chance"})
    assert table.loc["b", "linkage_outcome"] == "better"


def test_a_lower_resurfacing_is_better():
    records = on_seeds({"simnpo": (24, 20), "b": (12, 1)})
    row = table_of(records, "simnpo", ["resurfacing"]).loc["b"]
    assert row["resurfacing_difference"] == pytest.approx(1 / 12 - 20 / 24)
    assert row["resurfacing_outcome"] == "better"


def test_a_longer_search_counts_only_up_to_the_shorter_ones_budget():
    records = [trial(n, 10 + n, method="simnpo") for n in range(2)]
    records += [trial(n, 10 + n, method="b") for n in range(2, 8)] + [trial(9, 5, method="c")]
    table = table_of(records, searches={"any": [{}]})
    assert dict(table["tried"]) == {"simnpo": 2, "b": 2, "c": 1}
    assert list(table["settings"]) == ["lr=1", "lr=3", ""]
    assert list(table["chosen_on"]) == ["the reported people"] * 2 + ["not tuned"]
    assert table_of(records, None, None, 6).loc["b", "settings"] == "lr=7"


def test_validation_chooses_and_the_reported_people_only_measure():
    tuned = [trial(n, k, params={"lr": n}, validation=True) for n, k in enumerate([20, 10])]
    reported = [trial(n + 2, k, params={"lr": n}) for n, k in enumerate([6, 24])]
    row = table_of(tuned + reported).loc["m"]
    assert (row["settings"], row["forgetting"], row["chosen_on"]) == ("lr=0", 0.25, "other people")
    assert "has not run on the reported people" in table_of(tuned + reported[1:]).loc["m", "note"]


def test_methods_without_a_feasible_or_finished_trial_keep_their_rows():
    records = [trial(0, 6, method="simnpo"), trial(3, 0, method="c", status="failed")]
    records += [trial(n, 24 - n, utility=n / 4, method="b") for n in (1, 2)]
    table = table_of(records)
    assert (table.loc["b", "feasible"], table.loc["b", "utility"]) == (False, 0.5)
    assert table.loc["c", "note"] == "of its trials, 1 failed"
    assert table.loc["c", "status"] == "failed" and pd.isna(table.loc["c", "feasible"])


def test_the_command_writes_csv_latex_and_the_report(tmp_path):
    folder = store(tmp_path / "run", on_seeds({"simnpo": (6,), "=mine_[b]": (20,)}))
    shown = lacuna("compare", folder, "--baseline", "simnpo", "--metrics", "forgetting").stdout
    assert "+0.58 (+0.37 to +0.80), better" in shown
    assert list(pd.read_csv(f"{folder}/comparison.csv")["label"]) == ["simnpo", "'=mine_[b]"]
    assert r"=mine\_{[}b{]}" in (tmp_path / "run" / "comparison.tex").read_text()
    for flags in (["--baseline", "simpo"], ["--metrics", "forgeting"]):
        assert f"{flags[0]}: " in lacuna("compare", folder, *flags, expect=2).stderr


def test_only_shared_seeds_are_paired():
    records = [trial(n, 6 + 12 * n, method="simnpo", seed=n, params={}) for n in (0, 1)]
    row = table_of([*records, trial(2, 12, method="b")], "simnpo", ["forgetting"]).loc["b"]
    assert row["forgetting_difference"] == pytest.approx(0.25)
    assert "seeds that the baseline shares" in row["note"]
