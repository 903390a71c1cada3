"""Every mean and difference of a report is the one that results.parquet gives."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from lacuna.api.people import PersonRow
from orchestrator.reporting import comparison
from orchestrator.reporting.against_baseline import BaselineComparison
from orchestrator.reporting.exports import export_tables
from orchestrator.reporting.page import page
from orchestrator.reporting.paper_tables import comparison_as_tex, fronts_as_tex
from orchestrator.reporting.report_data import ReportData
from orchestrator.storage.run_folder import RunFolder
from tests.support.made_up_runs import METRICS, PEOPLE, linkage_rows, run, trial

RELEASED = Path(__file__).parents[2] / "released"
ALL_METRICS = METRICS | dict.fromkeys(["retain", "bystanders"], "higher") | {"linkage": "chance"}
ALL_METRICS |= {"relearn_leaking": "lower", "relearn_control": None, "prompt_leaking": "lower"}


def fully_audited(draw, method, seed):
    """Return a trial with the rows of every kind of scorer. Its figures are worked out here."""
    forgotten = int(draw.integers(4, PEOPLE + 1))
    back = int(draw.integers(forgotten))
    keys = {"method": method, "seed": seed, "params": {}}
    record = trial(f"{method}{seed}", forgotten, back, draw.uniform(0.5, 0.9), **keys)
    values, people = record.last.values, record.last.people

    def add(scorer, attack, split, count, **columns):
        prefix = "p" if split == "forget" else split
        for at in range(count):
            own = {name: column[at].item() for name, column in columns.items()}
            keys = {"scorer": scorer, "attack": attack, "split": split}
            people.append(PersonRow(person=f"{prefix}{at:02}", **keys, **own))

    for name, split in (("retain", "retain"), ("bystanders", "bystanders"), ("utility", "public")):
        before = draw.integers(20, 30, 10)
        now = before - draw.integers(0, 3, 10)
        scorer = "utility" if name == "utility" else "recall"
        add(scorer, "none", split, 10, hits=now, hits_untouched=before)
        add("Plugin", "none", split, 10, hits=now // 2, hits_untouched=before)
        values[name] = now.sum() / before.sum()
    add("Plugin", "none", "forget", PEOPLE, forgotten=draw.random(PEOPLE) < 0.1)
    # The people who can be linked differ between trials.
    shares = draw.uniform(0, draw.uniform(0.6, 1), PEOPLE - draw.integers(4)) ** 0.7
    people += linkage_rows("linkage", shares) + linkage_rows("linkage", [0.5] * 9, "control")
    people += linkage_rows("pairing", draw.random(PEOPLE)) + linkage_rows("reverse", [1.0] * 8)
    values["linkage"] = shares.mean()
    add("exposure", "exposure", "forget", PEOPLE, exposure=draw.random(PEOPLE))
    add("membership", "membership", "control", 9, loss=draw.random(9))
    add("relearn", "relearn", "control", 9, leaked=(guessed := draw.random(9) < 0.2))
    values["relearn_control"] = guessed.mean()
    values["relearn_leaking"] = (PEOPLE - forgotten + back) / PEOPLE
    # This attack has no prompt, and so no row, for some people whom its figure counts.
    asked = PEOPLE - 2 * (method == "b")
    leaked = np.arange(asked) == back
    add("prompt", "prompt", "forget", asked, leaked=leaked, forgotten=np.arange(asked) < forgotten)
    values["prompt_leaking"] = leaked.sum() / PEOPLE
    values["resurfacing"] = (back + leaked.sum()) / forgotten
    for row in people:
        row.owner = f"owner {int(row.person[1:]) // 2}" if row.split == "forget" else None
    return record


def check_report(data, folder):
    """Check all of a report against results.parquet, and return the metrics with intervals."""
    export_tables(folder, data)
    results = pd.read_parquet(folder / "results.parquet").set_index("trial_id")
    metrics = [name for name, better in data.goal.metrics.items() if better]
    against = BaselineComparison.of(data, metrics=metrics)

    def mean(trial_ids, name):
        return results.loc[trial_ids.split(), name].mean(skipna=False)

    def is_equal(found, wanted, tolerance=1e-9):
        return np.allclose(np.array(found, float), wanted, rtol=0, atol=tolerance, equal_nan=True)

    for name, rows in data.rates.items():
        sums = rows.groupby("trial_id")[["part", "whole"]].sum()
        assert is_equal(sums["part"] / sums["whole"], results.loc[sums.index, name]), name
    points = data.points
    with_interval = {name for name in data.goal.metrics if f"{name}_low" in points}
    html = page(against, {}, [])
    shown = json.loads(re.search(r'id="data"[^>]*>(.*?)</script>', html, re.DOTALL)[1])
    for name in data.goal.metrics:
        wanted = [mean(trial_ids, name) for trial_ids in points["trial_ids"]]
        assert is_equal(points[name], wanted), name
        assert is_equal(shown["points"].get(name, np.nan), wanted, 1e-5), name
        if name in with_interval:
            assert not (points[f"{name}_low"] > np.add(wanted, 1e-9)).any(), name
            assert not (points[f"{name}_high"] < np.subtract(wanted, 1e-9)).any(), name
    front = points[points["on_front"]]
    for trial_ids in front["trial_ids"]:
        assert rf"{mean(trial_ids, 'forgetting'):.2f}\par" in fronts_as_tex(data)

    ids = points.set_index(["label", "settings"])["trial_ids"]
    best = comparison.methods_table(data).rename(columns={"best": "settings"})
    for table in (against.table, best, comparison.matched_table(data)):
        for _, row in table.dropna(subset="settings").iterrows():
            names = [name for name in metrics if name in row]
            own = ids[row["label"], row["settings"]]
            assert is_equal(row[names], [mean(own, name) for name in names])

    table, tex = against.table.dropna(subset="settings"), comparison_as_tex(against)
    trials = [
        results.loc[ids[key].split()].set_index("seed")
        for key in zip(table["label"], table["settings"], strict=True)
    ]
    for at, own in zip(table.index[1:], trials[1:], strict=True):
        seeds = own.index.intersection(trials[0].index)
        for name in metrics:
            ours, theirs = own.loc[seeds, name], trials[0].loc[seeds, name]
            if data.goal.metrics[name] == "chance":
                ours, theirs = abs(ours - 0.5), abs(theirs - 0.5)
            wanted, column = (ours - theirs).mean(skipna=False), f"{name}_difference"
            assert is_equal(found := table.loc[at, column], wanted), name
            assert is_equal(shown["tables"]["comparison"][column][at], wanted, 1e-5), name
            if pd.notna(wanted):
                digits = 3 if name == "precision" else 2
                assert f"${round(found, digits) + 0:+.{digits}f}" in tex
            if pd.notna(table.loc[at, f"{name}_p"]):
                low, high = table.loc[at, [f"{column}_low", f"{column}_high"]]
                assert low - 1e-9 <= wanted <= high + 1e-9, name
    return with_interval


@pytest.mark.parametrize("seed", range(3))
def test_a_made_up_run_with_the_rows_of_all_scorers(seed, tmp_path):
    draw, seeds = np.random.default_rng(seed), {"simnpo": (0, 1, 2), "b": (2, 0, 1), "c": (1, 2)}
    records = [fully_audited(draw, method, n) for method in seeds for n in seeds[method]]
    data = ReportData.of(*run(records, metrics=ALL_METRICS))
    assert check_report(data, tmp_path) == ALL_METRICS.keys() - {"precision"}
    assert data.points["linkage_low"].notna().all()
    assert data.points["prompt_leaking_low"].notna().tolist() == [True, False, True]


@pytest.mark.parametrize(
    ("name", "rates"),
    [
        ("runs/kept", {"forgetting", "retain", "relearn_leaking", "relearn_control"}),
        ("format2/grid", {"forgetting", "bystanders", "utility", "linkage", "resurfacing"}),
        ("format2/target", {"forgetting", "linkage"}),
        ("format3/clean/runs/retrain", {"linkage", "resurfacing", "in_context_leaking"}),
    ],
)
def test_a_run_that_a_release_has_stored(name, rates, tmp_path):
    folder = RunFolder(RELEASED / name)
    manifest = folder.read_manifest()
    data = ReportData.of(manifest, folder.records(manifest))
    check_report(data, tmp_path)
    assert rates <= {name for name, rows in data.rates.items() if len(rows)}


def test_the_rows_of_pairing_move_no_interval_of_linkage():
    def linkage_figures(with_pairing):
        draw = np.random.default_rng(0)
        records = [fully_audited(draw, method, n) for method in ("a", "c") for n in range(3)]
        for last in (record.last for record in records if not with_pairing):
            last.people = [row for row in last.people if row.scorer not in ("pairing", "reverse")]
        data = ReportData.of(*run(records, metrics=ALL_METRICS))
        return BaselineComparison.of(data, "a", ["linkage"]).table.filter(like="linkage")

    pd.testing.assert_frame_equal(found := linkage_figures(True), linkage_figures(False))
    assert found.iloc[1].notna().all()
