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
from tests.support.made_up_runs import PEOPLE, run, store, trial


def table_of(records, *choices, **changes):
    comparison = BaselineComparison.of(ReportData.of(*run(records, **changes)), *choices)
    return comparison.table.set_index("label")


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


@pytest.mark.parametrize("seeds", [1, 3, 5])
def test_equal_methods_are_called_different_at_most_one_time_in_twenty(seeds):
    false_alarms = runpy.run_path(ROOT / "benchmarks" / "comparison.py")["false_alarms"]
    assert 0.02 < false_alarms(1500, seeds, 24, 0.5, (0.7, 0.4 * (seeds > 1))) < 0.06


def test_the_interval_is_corrected_for_the_number_of_comparisons():
    records = [
        trial(n, k, method=m) for n, (m, k) in enumerate({"b": 12, "simnpo": 6, "c": 7}.items())
    ]
    table = table_of(records)
    wanted = stats.ttest_rel(*(1.0 * (np.arange(PEOPLE) < k) for k in (12, 6)))
    row = table.loc["b"]
    assert list(table.index) == ["simnpo", "b", "c"]
    assert row["forgetting_p"] == pytest.approx(2 * wanted.pvalue)
    ends = row["forgetting_difference_low"], row["forgetting_difference_high"]
    assert ends == pytest.approx(tuple(wanted.confidence_interval(0.975)))
    assert list(table["forgetting_outcome"][1:]) == ["better", "no clear difference"]
    assert "no interval for precision" in row["note"]


def test_a_lower_resurfacing_is_better():
    records = [trial(0, 24, 20, method="simnpo"), trial(1, 12, 1, method="b")]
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
    assert table.loc["c", "note"] == "no configuration has every objective"


def test_the_command_writes_csv_latex_and_the_report(tmp_path):
    records = [trial(0, 6, method="simnpo"), trial(1, 20, method="=mine_[b]")]
    folder = store(tmp_path / "run", records)
    assert (
        "+0.58 (+0.37 to +0.80), better" in lacuna("compare", folder, "--baseline", "simnpo").stdout
    )
    assert list(pd.read_csv(f"{folder}/comparison.csv")["label"]) == ["simnpo", "'=mine_[b]"]
    assert r"=mine\_{[}b{]}" in (tmp_path / "run" / "comparison.tex").read_text()
    for flags in (["--baseline", "simpo"], ["--metrics", "forgeting"]):
        assert f"{flags[0]}: " in lacuna("compare", folder, *flags, expect=2).stderr


def test_only_shared_seeds_are_paired():
    records = [trial(n, 6 + 12 * n, method="simnpo", seed=n, params={}) for n in (0, 1)]
    row = table_of([*records, trial(2, 12, method="b")], "simnpo", ["forgetting"]).loc["b"]
    assert row["forgetting_difference"] == pytest.approx(0.25)
    assert "seeds that the baseline shares" in row["note"]
