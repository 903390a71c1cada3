"""The report's analysis and exports, against hand-worked values, SciPy and brute force."""

import csv
import io
import itertools
import json
import shlex
import subprocess
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.text import Annotation
from scipy import stats
from typer.testing import CliRunner

from lacuna import InputError
from lacuna.common.yaml_files import parse_yaml
from orchestrator import load_results
from orchestrator.cli.commands import app
from orchestrator.cli.run_flags import plan_run
from orchestrator.progress.summary import bystander_warning
from orchestrator.reporting import comparison, tuning
from orchestrator.reporting.against_baseline import BaselineComparison
from orchestrator.reporting.exports import as_csv
from orchestrator.reporting.figures import style
from orchestrator.reporting.figures.pareto import draw_fronts
from orchestrator.reporting.findings import findings
from orchestrator.reporting.merging import merged
from orchestrator.reporting.page import page
from orchestrator.reporting.presentation import Presentation
from orchestrator.reporting.report_data import ReportData
from orchestrator.results.pareto import Goal
from orchestrator.running import run_plan
from orchestrator.storage.run_folder import RunFolder
from tests.orchestrator.reporting.test_figures_agree import check_report
from tests.support.made_up_runs import PEOPLE, SECRET, many, run, store, trial
from tests.support.plans import command


def found(*trials, with_steps=False, **changes):
    return ReportData.of(*run(trials, **changes), with_steps=with_steps)


def invoke(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_an_interval_is_the_binomials_and_seeds_add_no_people():
    same = {"params": {"lr": 1}}
    points = found(trial(0, 15, 6), trial(2, 15, 6, **same), trial(3, 15, 6, seed=1, **same)).points
    low, high = stats.binom.ppf([0.025, 0.975], PEOPLE, 15 / PEOPLE) / PEOPLE
    assert points["forgetting_low"].tolist() == pytest.approx([low] * 2, abs=1.01 / PEOPLE)
    assert points["forgetting_high"].tolist() == pytest.approx([high] * 2, abs=1.01 / PEOPLE)
    assert points[["forgetting_n", "resurfacing_n"]].to_numpy().tolist() == [[24, 15]] * 2
    back, gone = np.arange(PEOPLE) < 6, np.arange(PEOPLE) < 15
    expected = stats.bootstrap(
        (back, gone), lambda a, b: a.sum() / b.sum(), paired=True, method="percentile", rng=0
    ).confidence_interval
    ends = points.loc[0, ["resurfacing_low", "resurfacing_high"]].tolist()
    assert ends == pytest.approx(list(expected), abs=0.04)


def test_seeds_that_differ_widen_the_interval():
    """One draw in 27 has only the worst of three seeds, and one has only the best."""
    seeds = [trial(n, count, seed=n, params={}) for n, count in enumerate([0, 22, 3])]
    point = found(*seeds).points.iloc[0]
    assert point["forgetting_low"] < 0.05 and point["forgetting_high"] > 0.7


def test_people_who_all_agree_get_the_exact_interval():
    point = found(trial(0, PEOPLE, 0)).points.iloc[0]
    for name, count in (("forgetting", PEOPLE), ("resurfacing", 0)):
        exact = stats.binomtest(count, PEOPLE).proportion_ci()
        assert [point[f"{name}_low"], point[f"{name}_high"]] == pytest.approx(list(exact))


def test_how_often_a_point_stays_on_the_front():
    lucky = {"params": {"lr": "lucky"}, "method": "lucky"}
    points = found(
        trial(0, 24, precision=0.6),
        trial(1, 23, precision=0.7),  # pushes the first off whenever the last person is not drawn
        trial(2, 5),
        trial(3, 1, precision=0.9, **lucky),
        trial(4, 1, precision=0.9, utility=0.5, seed=1, **lucky),  # not drawn once in four
        trial(5, 2, oracle=True),
    ).points
    expected = [1 - (23 / 24) ** 24, 1, 0, 0.25, 1]
    assert points["front_share"].tolist() == pytest.approx(expected, abs=0.05)


QUARTERS = st.sampled_from([0, 0.25, 0.5, 0.75, 1])


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.tuples(QUARTERS, QUARTERS, st.none() | QUARTERS), max_size=8))
def test_hypervolume_equals_counting_cells(rows):
    goal = Goal({"a": "higher", "b": "lower", "c": "higher"}, list("abc"), {})
    cells = itertools.product([0.125, 0.375, 0.625, 0.875], repeat=3)
    covered = sum(any(a > x and b < y and (c or 0) > z for a, b, c in rows) for x, y, z in cells)
    table = pd.DataFrame(rows, columns=list("abc"), dtype=float)
    assert comparison.hypervolume(table, goal) == pytest.approx(covered / 64)


def test_methods_are_compared_with_their_failures_in_sight():
    data = found(
        trial(0, 12, 9, precision=0.8),
        trial(1, 18, 12, precision=0.6, utility=0.92),
        trial(2, 24, utility=0.85),
        trial(3, 0, status="failed"),
        trial(4, 6, method="sturdy"),
        trial(5, 24, utility=0.1, method="wrecker"),
    )
    table = comparison.methods_table(data).set_index("label")
    assert table.loc["m", ["trials", "infeasible", "failed", "best"]].tolist() == [4, 1, 1, "lr=1"]
    assert table["hypervolume"].tolist() == pytest.approx([0.5 * 0.8 + 0.25 * 0.6, 0.125, 0])
    assert pd.isna(table.loc["wrecker", "command"])
    matched = comparison.matched_table(data).query("label == 'm'")
    assert matched["forgetting"].tolist() == [0.5, 0.5, 0.75, 1]
    [finding] = findings(data)
    assert "is leaks, for m lr=1, which did not pass" in finding.answer
    assert finding.answer.endswith("It has forgetting 0.75, precision 0.60.")
    leaking, sturdy, wrecker = finding.methods
    assert (leaking.verdict, leaking.feasible, sturdy.label) == (
        "leaks",
        True,
        "sturdy",
    )
    assert finding.summary.endswith("After m and sturdy, the model still gives some out.")
    assert leaking.evidence.startswith("The model still gives out 6 of 24 secrets")
    assert "optimistic" in leaking.choice and "optimistic" not in sturdy.choice
    assert wrecker.choice == (
        "No configuration is feasible. This one misses the bound on utility (it has 0.10)."
    )


def test_the_evidence_is_that_of_the_seed_that_leaks_most():
    seeds = [trial(n, forgotten, seed=n, params={}) for n, forgotten in enumerate([20, 18, 19])]
    assert "gives out 6 of 24" in found(*seeds).points["evidence"].item()


def test_the_opening_says_what_feasible_trials_did_to_the_bystanders():
    trials = [trial(0, 24, 20), trial(1, 24), trial(2, 24), trial(3, 24, utility=0.5)]
    for record, kept in zip(trials, (0.5, 0.1, 0.95, 0), strict=True):
        record.last.values["bystanders"] = kept
    text = bystander_warning(found(*trials).results)
    assert "2 of 3 feasible trials have lost 50% to 90% of the bystanders" in text


def test_importance_is_the_adjusted_share_of_variance():
    grid = list(itertools.product([4, 8, 20], ["x", "y"], [0, 1]))
    trials = [
        trial(at, a + c, params={"a": a, "b": b, "c": c}) for at, (a, b, c) in enumerate(grid)
    ]
    table = tuning.importance_table(found(*trials)).set_index("parameter")
    f, _ = stats.f_oneway(*([a + c for _ in "xy" for c in (0, 1)] for a in (4, 8, 20)))
    assert table["variance_explained"].to_dict() == pytest.approx(
        {"a": (f - 1) / (f + 9 / 2), "b": 0, "c": 0}
    )


def test_a_streamed_step_may_compete_but_borrows_nothing_from_the_end():
    trials = trial(0, 24, 3, utility=0.2), trial(1, 6), trial(2, 24, status="pruned")
    assert found(*trials).points.query("on_front")["trial_ids"].tolist() == ["t1"]
    [point] = found(*trials, with_steps=True).points.query("on_front").to_dict("records")
    assert (point["trial_ids"], point["step"], point["forgetting"]) == ("t0", 5, 0.5)
    assert np.isnan([point["resurfacing"], point["forgetting_n"]]).all()


def test_the_report_takes_its_goal_from_flags_and_several_folders(tmp_path):
    one = store(tmp_path / "one", [trial(0, 24, 20, 0.9), trial(1, 12, 0, utility=0.8)])
    two = store(tmp_path / "two", [trial(1, 12, 0, utility=0.8), trial(2, 18, 3, method="n")])
    flags = ["--objectives", "forgetting,resurfacing,precision", "--require", "utility>=0.5"]
    invoke("report", one, two, *flags, "--out", tmp_path / "both")
    assert pd.read_csv(tmp_path / "both/pareto.csv")["trial_ids"].tolist() == ["t0", "t1", "t2"]
    for name in ("pareto", "figures/bars", "figures/resurfacing", "figures/steps"):
        for kind, start in (("png", b"\x89PNG"), ("svg", b"<?xml"), ("pdf", b"%PDF")):
            assert (tmp_path / f"both/{name}.{kind}").read_bytes().startswith(start)
    assert load_results(one)["on_front"].tolist() == [True, False]
    for arguments, cause in [
        ([two], "--out: a report on several"),
        (["--out", two], "already exists"),
        (["--objectives", "forgetting,utilty"], "--objectives: .* did you mean 'utility'"),
        (["--objectives", "utility,utility"], "--objectives: expected one or more"),
        (["--require", "utility"], "expected METRIC=BOUND"),
        (["--require", "resurfacing>=0.2"], "lower is better"),
    ]:
        with pytest.raises(InputError, match=cause):
            invoke("report", one, *arguments)


def test_different_testbeds_or_definitions_are_never_mixed(tmp_path):
    def together(other, **changes):
        folders = [store(tmp_path / "a", [trial(0, 3)]), store(tmp_path / "b", [other], **changes)]
        return ReportData.of(*merged(list(map(RunFolder, folders)), notes.append))

    notes = []
    assert together(trial(1, 9, testbed="renamed")).results["on_front"].tolist() == [False, True]
    assert not notes
    assert together(trial(1, 9, testbed_hash="1")).results["on_front"].all()
    assert notes[0].endswith("tasks on a, so a (0) and a (1) are compared apart")
    in_parts = together(trial(1, 9, method="b", params={"requests": 3}))
    assert list(in_parts.results["testbed"]) == ["a (1 request)", "a (3 requests)"]
    assert BaselineComparison.of(in_parts).table["forgetting_difference"].isna().all()
    with pytest.raises(InputError, match="differ in the version of the scorer recall"):
        together(trial(1, 9), scorers={"recall": {"version": 2, "params": {}}})
    with pytest.raises(InputError, match="the attacks behind resurfacing"):
        together(trial(1, 9), metrics={"sample_resurfacing": "lower"})
    with pytest.raises(InputError, match="different versions of m"):
        together(trial(1, 9, params={"lr": 0}), code={"t1": None})


def test_a_real_trials_rows_add_up_to_its_figures_and_its_command_repeats_it(tmp_path):
    own = ["steps=6", "lr=5e-4", "localizer.share=0.9", "relearn.steps=1"]
    scorers = ["recall", "utility", "linkage", "reverse", "relearn"]
    keys = {"scorers": scorers, "seeds": [3], "dtype": "float16"}
    plan = plan_run({"use": "tiny"}, "grad_diff", "random", own, keys)
    row = run_plan(plan, tmp_path).iloc[0]
    data = ReportData.of(plan.manifest, RunFolder(tmp_path).records(plan.manifest))
    rates = {"forgetting", "retain", "bystanders", "utility", "linkage", "resurfacing"}
    assert check_report(data, tmp_path) >= rates | {"relearn_leaking", "relearn_control"}
    assert 0 < row["retain"] < 1 and row["linkage"] != row["linkage_reverse"]

    words = shlex.split(command(plan.manifest, row["trial_id"]))
    assert "1 of 1 trials are already in" in invoke(*words[1:-1], tmp_path).output
    assert len(list(tmp_path.glob("trials/*"))) == 1


def test_each_of_a_few_points_has_its_verdict_beside_it():
    with style.styled():
        figure = draw_fronts(found(trial(0, 12, precision=0.5), trial(1, 24, 1, precision=0.9)))
    labels = {each.xy: each.get_text() for each in figure.findobj(Annotation)}
    assert labels == {(0.5, 0.5): "leaks", (0.9, 1): "hidden"}


def test_the_best_corner_has_room_for_its_verdict():
    best = trial(0, 24, precision=0.999)
    best.reports[-1] = best.reports[-1].model_copy(update={"verdict": "no_trace", "passed": True})
    with style.styled():
        figure = draw_fronts(found(best, trial(1, 22, precision=0.993), trial(2, 6)))
    labels = {each.xy: each.get_text() for each in figure.findobj(Annotation)}
    assert labels[0.999, 1] in ("no_trace, passed", "passed")


def test_a_verdict_is_nearer_to_its_own_point_than_to_any_other():
    trials = [trial(n, 24 - n % 2, 1, precision=0.8 + n / 40) for n in range(9)]
    with style.styled():
        [axes] = (figure := draw_fronts(found(*trials))).axes
        places = [(r.last.values["precision"], r.last.values["forgetting"]) for r in trials]
        labels = figure.findobj(Annotation)
        assert labels
        for label in labels:
            offsets = axes.transData.transform(places) - label.get_window_extent().corners().mean(0)
            assert places[np.hypot(*offsets.T).argmin()] == label.xy


def test_no_label_covers_another():
    trials = [trial(at, 24 - 2 * at, 0, precision=0.53 + at / 500) for at in range(12)]
    with style.styled():
        figure = draw_fronts(
            replace(found(*trials, trial(12, 1, precision=1)), look=Presentation(width=5.4))
        )
        boxes = [each.get_window_extent() for each in figure.findobj(Annotation)]
    assert len(boxes) >= 3
    assert not any(one.overlaps(other) for one, other in itertools.combinations(boxes, 2))


@pytest.mark.parametrize("text", ["=1+1", " @SUM(A1)", "-2+3", "\t+1", "a;=1", "a\r=1", 'a;"=1'])
def test_no_cell_starts_a_formula(text):
    written = as_csv(pd.DataFrame({text: [text], "figure": [-1.5]}))
    for mark in ",;\t":
        rows = list(csv.reader(io.StringIO(written, newline=""), delimiter=mark))
        cells = [cell.strip() for row in rows for cell in row if cell != "-1.5"]
        assert not [cell for cell in cells if cell.startswith(("=", "+", "-", "@"))]
    assert written.endswith(",-1.5\n")


@pytest.mark.parametrize(
    "value", ["a b", 'it\'s "x"; =1', "1e-4", "$HOME", ["a,b", 2], {"k": None}]
)
def test_the_repeat_command_survives_the_csv_file_and_the_shell(value):
    manifest, _ = run([trial(0, 24, params={"note": value})])
    written = as_csv(pd.DataFrame({"repeat": [command(manifest, "t0")]}))
    [_, [typed]] = csv.reader(io.StringIO(written, newline=""))
    shell = ["sh", "-c", f"lacuna() {{ printf '%s\\0' \"$@\"; }}; {typed}"]
    words = subprocess.run(shell, capture_output=True, text=True, check=True).stdout.split("\0")
    assert parse_yaml(words[words.index("--set") + 1].removeprefix("note="), "") == value
    assert typed in written or '"' in str(value)


def test_real_peoples_secrets_are_masked_unless_asked_for():
    def holds_secrets(show_secrets, **changes):
        stored = run([trial(0, 9, 3), trial(1, 0, status="failed")], **changes)
        html = page(
            BaselineComparison.of(ReportData.of(*stored, show_secrets=show_secrets)), {}, []
        )
        assert (SECRET in html) == (json.dumps("p01") in html)
        return SECRET in html

    assert holds_secrets(False)
    assert holds_secrets(True, synthetic=False)
    assert not holds_secrets(False, synthetic=False)
    assert not holds_secrets(False, origins={})


def test_the_same_records_give_the_same_intervals():
    assert found(*many(30)).points.equals(found(*many(30)).points)
