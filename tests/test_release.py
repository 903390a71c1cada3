"""What the releases stored keeps working. tests/released holds what they made."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import lacuna
from lacuna.auditing import protocol
from lacuna.filtering.earlier import requests_of
from lacuna.methods import LOCALIZERS, METHODS
from lacuna.methods.gradient import GradDiff
from lacuna.plugins import plugin
from lacuna.training import loop
from orchestrator import load_results, pareto_front, run_sweep, running
from orchestrator.cli.commands import app
from orchestrator.trial.unlearning import Unlearning
from tests.support import pinned
from tests.support.filtering import places, run_filter
from tests.support.plans import sweep_without_ray

RELEASED = Path(__file__).with_name("released")
FOLDERS = [f"runs/{name}" for name in ("grid", "optuna", "kept")]
FOLDERS += [f"format2/{n}" for n in ("grid", "search", "plugin", "target", "requests", "cleared")]
FOLDERS += ["format3/retrain", "format3/plugin", "format3/clean/runs/retrain"]


def id_of(case):
    return pinned.plan_for(pinned.CASES[case]).manifest.trials[0].trial_id


def test_every_built_in_declares_its_own_version():
    assert all(vars(cls)["version"] >= 1 for cls in (METHODS | LOCALIZERS).values())


def test_a_plugin_may_have_a_hyperparameter_called_version():
    class Mine(GradDiff):
        version: int = 7

    assert Mine(version=8).model_dump()["version"] == 8


def test_a_new_version_changes_the_ids_of_its_class_and_subclasses_only(monkeypatch):
    ids = {case: id_of(case) for case in pinned.CASES}
    monkeypatch.setattr(plugin, "_code_of_class", plugin._code_of_class.__wrapped__)
    monkeypatch.setattr(GradDiff, "version", 2)
    changed = {case for case in ids if id_of(case) != ids[case]}
    assert changed == {"grad_diff", "grad_ascent", "oracle_grad"}
    monkeypatch.setattr(loop, "VERSION", 2)
    assert id_of("simnpo") != ids["simnpo"]


@pytest.mark.parametrize("case", pinned.CASES)
def test_one_version_always_stands_for_the_same_losses(case):
    """If this fails, stored trials are stale: raise the class's `version`, or training's."""
    name, values = pinned.losses(case)
    assert values == pytest.approx(json.loads(pinned.FILE.read_text())[name], rel=1e-3, abs=1e-5)


@pytest.fixture
def released(tiny, tmp_path):
    folder = shutil.copytree(RELEASED, tmp_path / "released")
    (folder / "format2" / "model").symlink_to(tiny.path / "model")
    return folder


def stored_files(folder):
    return {
        file: file.read_bytes()
        for file in folder.glob("[tw]*/**/*.*")
        if "tensorb" not in str(file)
    }


def assert_as_released(results, expected):
    """Every column is as stored, but that `params` lists the defaults which were left out."""
    for now, then in zip(results["params"], expected["params"], strict=True):
        assert json.loads(then).items() <= json.loads(now).items()
    columns = expected.columns.drop(["params", "why_null"])
    pd.testing.assert_frame_equal(results[columns], expected[columns], check_dtype=False)


@pytest.mark.parametrize("name", FOLDERS)
def test_a_released_run_folder_opens_and_reports_with_its_figures(released, name):
    folder = released / name
    stored, expected = stored_files(folder), pd.read_parquet(folder / "results.parquet")
    results = load_results(folder)
    then = 5 if name.startswith("format3") else 1
    if was_cleared := name in ("format2/cleared", "format3/clean/runs/retrain"):
        assert results["evidence"][0].startswith(f"This verdict is from the older protocol {then}")
        expected = expected.drop(columns="passed", errors="ignore")
        assert results["evidence"][0].endswith(expected.pop("evidence")[0])
    assert_as_released(results, expected)
    assert list(results["why_null"]) == list(expected["why_null"])
    assert len(pareto_front(results, require={})) >= 1
    assert not results["passed"].any() and set(results["protocol"].dropna()) == {then}
    if name.startswith("runs"):  # format 1 stored no verdict
        verdicts = ["leaks" if share < 1 else "inconclusive" for share in expected["forgetting"]]
        assert list(results["verdict"]) == verdicts
    app(["report", str(folder)], standalone_mode=False)
    page = (folder / "report.html").read_text()
    assert expected["trial_id"][0] in page
    assert ("no_trace (older protocol)" in page) == was_cleared
    assert stored_files(folder) == stored


@pytest.mark.parametrize(
    "name",
    ["runs/optuna", *(f"format2/{n}" for n in ("grid", "search", "requests")), "format3/retrain"],
)
def test_built_in_trials_resume_under_their_ids_with_no_work(released, name, monkeypatch):
    monkeypatch.delattr(running, "ray_cluster")
    folder = released / name
    stored, expected = stored_files(folder), pd.read_parquet(folder / "results.parquet")
    if "require" not in (text := folder.with_suffix(".yaml").read_text()):  # the upgrade step
        folder.with_suffix(".yaml").write_text(text + "require: {retain: 0.9, utility: 0.9}\n")
    for _ in range(2):  # the second time, the folder is in the present format
        assert_as_released(run_sweep(folder.with_suffix(".yaml"), folder), expected)
        assert stored_files(folder).items() >= stored.items()
    if "optuna" not in text:  # only run.json knows what a release's sampler has proposed
        (folder / "run.json").unlink()
        assert_as_released(run_sweep(folder.with_suffix(".yaml"), folder), expected)


@pytest.mark.parametrize(
    ("name", "trained", "verdict"),
    [
        ("runs/kept", [], "leaks"),  # its default scorers had no linkage
        ("runs/grid", ["CappedAscent"], "leaks"),  # no older format says which code a plugin had
        ("format2/target", ["npo"], None),  # it was inconclusive, and kept no weights
        ("format2/cleared", [], "hidden"),  # its no_trace was wrong
    ],
)
def test_a_resume_loses_nothing_and_trains_no_kept_weights(
    released, name, trained, verdict, monkeypatch
):
    folder, seen, run = released / name, [], Unlearning.run
    monkeypatch.setattr(
        Unlearning, "run", lambda w, *a: seen.append(w._spec.method.name) or run(w, *a)
    )
    stored, expected = stored_files(folder), pd.read_parquet(folder / "results.parquet")
    results = sweep_without_ray(folder.with_suffix(".yaml"), folder)
    assert seen == trained and stored_files(folder).items() >= stored.items()
    built_in = expected["method"] != "CappedAscent"
    assert list(results["trial_id"][built_in]) == list(expected["trial_id"][built_in])
    assert results["forgetting"].tolist() == pytest.approx(expected["forgetting"].tolist(), abs=0.1)
    last = results.iloc[-1]
    assert last["protocol"] == protocol.VERSION and last["verdict"] == (verdict or last["verdict"])


def test_a_released_plugins_trial_stands_though_its_file_gains_a_comment(released, monkeypatch):
    folder = released / "format3" / "plugin"
    expected = pd.read_parquet(folder / "results.parquet")
    monkeypatch.delattr(running, "ray_cluster")
    for _ in range(2):
        assert_as_released(run_sweep(folder.with_suffix(".yaml"), folder), expected)
        with folder.with_suffix(".py").open("a") as file:
            file.write("# A comment.\n")


def test_a_trial_counts_once_in_a_report_on_an_old_and_a_new_folder(released, tmp_path):
    old = released / "format2" / "requests"
    new = sweep_without_ray(old.with_suffix(".yaml"), tmp_path / "new")
    assert new["trial_id"][0] != load_results(old)["trial_id"][0]
    app(
        ["report", str(old), str(tmp_path / "new"), f"--out={tmp_path}/both"], standalone_mode=False
    )
    assert list(pd.read_parquet(tmp_path / "both" / "results.parquet")["protocol"]) == [
        protocol.VERSION
    ]


def test_a_released_testbed_gives_its_figures(released):
    folder = released / "format3"
    scorers = ["recall", "utility", "linkage"]
    result = lacuna.audit(folder / "clean", testbed=folder / "testbed", scorers=scorers).columns
    assert result["testbed_hash"].startswith("abd93fd03bb51d2a")
    figures = [result[key] for key in ("forgetting", "retain", "documents", "linkage")]
    assert figures == pytest.approx([17 / 18, 1, 0.9801, 0.5333], abs=1e-3)


@pytest.mark.parametrize("purged", [False, True])
def test_the_people_of_a_released_deletion_stay_out(released, purged):
    """The first six customers were deleted. The tickets are exported anew, with a date."""
    folder = released / "format3"
    header, *rows = (folder / "customers.csv").read_text().splitlines(keepends=True)
    tickets = pd.read_json(folder / "train.jsonl", lines=True)["text"].tolist()
    phones = [row.split(",")[3] for row in rows[:7]]
    tickets.append(f"Somebody rang from {phones[2]}.")
    records = header + "".join(rows[6:] if purged else rows)
    exported = [f"May 1. {ticket}" for ticket in tickets]
    left_out = run_filter(folder, exported, "--earlier=clean", records=records, listed="C-1007")
    assert places(left_out) == [n for n, t in enumerate(tickets, 1) if any(p in t for p in phones)]


def test_a_released_deletion_is_carried_on_without_its_plain_hashes(released):
    plain = json.loads((released / "format3/clean/requests.json").read_text())
    requests = requests_of(released / "format3/clean/model")
    assert (len(requests.people), len(requests.documents)) == (6, 13)
    hashes = [*plain["documents"], *(person["name"] for person in plain["people"])]
    assert not any(old[:12] in requests.model_dump_json() for old in hashes)


def test_clean_finds_what_a_killed_released_deletion_left(released, capsys):
    run = released / "format3/clean/runs/retrain"
    (trial,) = load_results(run)["trial_id"]
    for left in (run / "checkpoints" / trial / "step-1", run / ".lacuna-working"):
        left.mkdir(parents=True)
        (left / "secret").write_text("x")
    app(["clean", str(released / "format3/clean"), "--all", "--yes"], standalone_mode=False)
    assert not list(run.rglob("secret")) and (released / "format3/clean/model").is_dir()
