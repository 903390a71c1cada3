"""Sweeps on real Ray Tune."""

import json
import os
import platform
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
from matplotlib.image import imread
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from orchestrator import load_results, pareto_front, run_sweep
from orchestrator.cli.run_flags import plan_run
from orchestrator.running import run_plan
from tests.support.commands import LACUNA, PLUGINS, Watched, lacuna
from tests.support.plans import plan_trial

SCORERS = [
    "recall",
    "utility",
    {"use": "precision", "params": {"scores": "raw"}},
    {"use": "relearn", "params": {"steps": 2}},
]
GOOD = """
  - {use: simnpo, params: {lr: {grid: [1e-5, 1e-4]}, steps: 4}}
  - {use: oracle_grad, params: {steps: 2}}
"""
SWEEP = f"""
testbeds: [tiny]
scorers: {json.dumps(SCORERS)}
require: {{utility: 0.1}}
report_every: 2
keep_weights: front
methods:
  - {{use: "./methods.py:Troubled", params: {{trouble: {{grid: [raise, nan]}}}}}}
{GOOD}"""

# Its own network namespace, with an interface beside loopback and no route. The kernel counts
# every attempt to reach any other network, and the interface every packet that it is given.
ISOLATED = [
    "unshare",
    "--net",
    "sh",
    "-ec",
    """ip link set lo up; echo 1 > /proc/sys/net/ipv6/conf/default/disable_ipv6
    ip link add v0 type veth peer name v1; ip addr add 10.99.0.1/24 dev v0
    ip link set v0 up; ip link set v1 up
    "$@"; grep ^Ip: /proc/net/snmp > snmp; grep v0: /proc/net/dev > dev""",
    "sh",
]


def can_isolate(folder):
    return not subprocess.run(
        ["env", *ISOLATED, "true"], cwd=folder, capture_output=True
    ).returncode


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a sweep")
    shutil.copy(PLUGINS, folder / "methods.py")
    (folder / "scorers.py").write_text("raise SystemExit('shadowed')")
    (folder / "sweep.yaml").write_text(SWEEP)
    (folder / "home").mkdir()
    isolated = can_isolate(folder)
    command = [*(ISOLATED if isolated else []), LACUNA, "sweep", "sweep.yaml"]
    watched = Watched(command, folder, forked=False, HOME=str(folder / "home")).wait()
    assert watched.exit_code() == 0, watched.log.read_text()
    out = folder / "runs" / "sweep"
    results = pd.read_parquet(out / "results.parquet")
    return SimpleNamespace(
        folder=folder, out=out, watched=watched, results=results, isolated=isolated
    )


def test_a_trial_that_raises_or_diverges_is_recorded_and_the_others_go_on(swept):
    results = swept.results
    assert results["status"].tolist() == ["failed", "diverged", "done", "done", "done"]
    assert results["error"][0].startswith("ValueError: [bold]no luck")
    assert results["error"][1] == "at step 1, the loss is nan"
    assert results[["forgetting", "precision"]][:2].isna().all(axis=None)
    assert not results[["feasible", "on_front"]][:2].any(axis=None)
    assert results["oracle"].tolist() == [False] * 4 + [True]


def test_the_tables_agree_with_each_other(swept):
    done = swept.results.query("status == 'done'").set_index("trial_id")
    steps = pd.read_parquet(swept.out / "steps.parquet")
    people = pd.read_parquet(swept.out / "people.parquet")
    streamed = ["loss", "forgetting", "retain", "utility", "precision"]
    assert not people.duplicated(["trial_id", "person", "attack"]).any()
    for trial_id, row in done.iterrows():
        own = steps[steps["trial_id"] == trial_id]
        assert own["step"].tolist() == list(range(0, json.loads(row["params"])["steps"] + 1, 2))
        assert own[streamed][1:].notna().all(axis=None)
        assert own[streamed].iloc[-1].tolist() == row[streamed].tolist()
        forget = people[(people["trial_id"] == trial_id) & (people["split"] == "forget")]
        assert forget.query("attack == 'none'")["forgotten"].mean() == row["forgetting"]
        back = forget.query("attack == 'relearn' and forgotten")["leaked"].astype(float).mean()
        assert back == pytest.approx(row["resurfacing"], nan_ok=True)

    front = set(done.index[done["on_front"]])
    assert len(front) >= 2
    assert set(pd.read_csv(swept.out / "pareto.csv", dtype=str)["trial_ids"]) == front
    assert set(pareto_front(swept.results)["trial_ids"]) == front
    assert {each.name for each in (swept.out / "weights").iterdir()} == front
    assert imread(swept.out / "pareto.png").std() > 0
    files = [each for each in swept.out.rglob("*") if each.is_file()]
    assert {each.suffix for each in files if "tfevents" not in each.name} <= {
        *("", ".json", ".parquet", ".csv", ".png", ".safetensors"),
        *(".svg", ".pdf", ".tex", ".html", ".log", ".lock", ".py", ".yaml"),
    }


def test_tensorboard_reads_the_streams(swept):
    steps = pd.read_parquet(swept.out / "steps.parquet")
    trial_id = swept.results["trial_id"][3]
    board = EventAccumulator(str(swept.out / "tensorboard" / "tiny" / f"simnpo-{trial_id}"))
    own = steps[steps["trial_id"] == trial_id]
    found = {each.step: each.value for each in board.Reload().Scalars("precision")}
    assert found == pytest.approx(dict(zip(own["step"], own["precision"], strict=True)))


def test_without_a_terminal_the_output_is_plain_lines(swept):
    shown = swept.watched.log.read_text()
    assert "\x1b" not in shown
    assert "tiny simnpo lr=0.0001: step 2/4: loss=" in shown
    assert "5 trials: 3 done, 1 failed, 1 diverged" in shown
    assert "Pareto front of forgetting and precision" in shown


def test_ray_stays_on_loopback_and_leaves_nothing_behind(swept):
    assert swept.watched.addresses
    assert not [each for each in swept.watched.addresses if not each.is_loopback]
    assert not swept.watched.survivors()
    assert not (swept.folder / "home" / ".ray").exists()


def test_ray_tries_to_contact_nothing(swept):
    if not swept.isolated:
        pytest.skip("needs root, unshare and ip for a network namespace")
    counters = dict(
        zip(*map(str.split, (swept.folder / "snmp").read_text().splitlines()), strict=True)
    )
    assert counters["OutNoRoutes"] == "0"
    assert (swept.folder / "dev").read_text().split()[10] == "0"  # packets sent


def test_a_trial_in_a_reused_worker_equals_the_same_trial_alone(swept, tmp_path):
    plan = plan_trial({"use": "tiny"}, "oracle_grad", None, ["steps=2"], {"scorers": SCORERS})
    ignored = ["seconds", "feasible", "on_front"]
    alone = run_plan(plan, tmp_path).drop(columns=ignored).iloc[0]
    in_sweep = swept.results.drop(columns=ignored).iloc[-1]
    pd.testing.assert_series_equal(alone, in_sweep, check_names=False, check_exact=True)


def test_finished_trials_are_not_run_again_and_the_exports_can_be_remade(swept, tmp_path):
    out = shutil.copytree(swept.out, tmp_path / "out")
    (tmp_path / "fewer.yaml").write_text(SWEEP.partition("methods:")[0] + "methods:" + GOOD)
    again = run_sweep(tmp_path / "fewer.yaml", out)
    pd.testing.assert_frame_equal(again, swept.results[2:].reset_index(drop=True))
    assert len(list(out.glob("trials/*.json"))) == 5

    (out / "results.parquet").unlink()
    next((out / "trials").glob(f"{again['trial_id'][0]}.*")).unlink()
    assert "2 done, 1 not run yet" in lacuna("report", out).stdout
    assert len(pd.read_parquet(out / "results.parquet")) == 2


def write_sweep(folder, testbed, methods):
    shutil.copy(PLUGINS, folder / "methods.py")
    sweep = {"testbeds": [testbed], "methods": methods, "scorers": ["precision", "utility"]}
    sweep |= {"objectives": ["precision", "utility"], "require": {}}
    (folder / "sweep.yaml").write_text(json.dumps(sweep))
    return [LACUNA, "sweep", "sweep.yaml", "--out", "out"]


def troubled(*troubles, rank=0):
    params = {"trouble": {"grid": troubles}, "rank": rank}
    return {"use": "./methods.py:Troubled", "params": params}


def simnpo(*steps):
    return {"use": "simnpo", "params": {"steps": {"grid": steps}}}


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize(("ranks", "zero"), [(1, 2), (2, 3)])
def test_a_rank_that_raises_dies_or_diverges_costs_only_its_own_trial(tmp_path, ranks, zero):
    """The last trial runs on the workers that the diverged one has left."""
    methods = [troubled("raise", "die", "nan", rank=ranks - 1), simnpo(3)]
    command = write_sweep(tmp_path, {"use": "tiny", "ranks": ranks, "zero": zero}, methods)
    watched = Watched(command, tmp_path).wait()
    results = load_results(tmp_path / "out")

    expected = ["failed", "failed", "diverged", "done"]
    assert results["status"].tolist() == expected, watched.log.read_text()
    assert "no luck" in results["error"][0]
    assert "died" in results["error"][1]
    assert "Traceback" not in watched.log.read_text()
    assert not watched.survivors()
    plan = plan_run({"use": "tiny"}, "simnpo", None, ["steps=3"], {"scorers": ["precision"]})
    alone = run_plan(plan, tmp_path / "alone")
    assert results["loss"][3] == pytest.approx(alone["loss"][0], abs=1e-4)
    assert results["precision"][3] == pytest.approx(alone["precision"][0], abs=1e-3)


@pytest.mark.slow
@pytest.mark.long
def test_a_script_beside_a_file_called_methods_can_run_sweeps(tmp_path):
    write_sweep(tmp_path, "tiny", [simnpo(1)])
    (tmp_path / "script.py").write_text(
        "from orchestrator import run_sweep\n"
        "print([run_sweep('sweep.yaml', out)['status'][0] for out in 'ab'])\n"
    )
    shown = subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path, text=True)
    assert shown.endswith("['done', 'done']\n")


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc keeps freed memory")
def test_a_reused_worker_does_not_keep_the_memory_of_its_earlier_trials(tmp_path):
    params = {"log": str(tmp_path / "sizes"), "number": {"grid": [1, 2, 3]}}
    command = write_sweep(tmp_path, "tiny", [{"use": "./methods.py:Wasteful", "params": params}])
    one_core = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]
    watched = Watched([*one_core, *command], tmp_path, forked=False).wait()
    assert watched.exit_code() == 0, watched.log.read_text()
    starts = pd.read_csv(tmp_path / "sizes", sep=" ", names=["process", "bytes"])
    assert len(starts) == 3
    assert starts["process"].nunique() == 1
    assert starts["bytes"].max() - starts["bytes"][0] < 500e6


@pytest.mark.slow
def test_more_ranks_than_cores_is_refused_and_does_not_wait(tmp_path):
    command = write_sweep(tmp_path, {"use": "tiny", "ranks": 5000}, [simnpo(1)])
    assert "5000 ranks need a CPU each" in lacuna(*command[1:], cwd=tmp_path, expect=2).stderr
    assert not Path(tmp_path / "out" / "run.json").exists()


@pytest.mark.slow
@pytest.mark.long
def test_a_search_with_early_stopping_reaches_mlflow_and_wandb(tmp_path):
    if not can_isolate(tmp_path):
        pytest.skip("needs a network namespace, since both libraries report to their makers")
    params = {"lr": {"choice": [1e-5, 1e-2]}, "steps": 5, "batch_size": 4}
    command = write_sweep(tmp_path, "tiny", [{"use": "grad_ascent", "params": params}])
    track = [
        {"use": "mlflow", "params": {"tracking_uri": str(tmp_path / "mlruns")}},
        {"use": "wandb", "params": {"dir": str(tmp_path)}},
    ]
    more = {"search": {"kind": "optuna", "samples": 2, "early_stop": True}, "report_every": 2}
    sweep = json.loads((tmp_path / "sweep.yaml").read_text()) | more | {"track": track}
    (tmp_path / "sweep.yaml").write_text(json.dumps(sweep))
    quiet = {"MLFLOW_DISABLE_TELEMETRY": "true", "WANDB_ERROR_REPORTING": "false"}
    quiet["WANDB_MODE"] = "offline"
    watched = Watched(
        [*ISOLATED, *command], tmp_path, HOME=str(tmp_path), MLFLOW_ALLOW_FILE_STORE="true", **quiet
    ).wait()
    assert watched.exit_code() == 0, watched.log.read_text()
    results = load_results(tmp_path / "out").set_index("status")
    assert sorted(results.index) == ["done", "pruned"]
    logged = [
        [line.split()[1:3] for line in file.read_text().splitlines()]
        for file in tmp_path.glob("mlruns/*/*/metrics/precision")
    ]
    pruned, done = sorted(logged, key=len)
    assert [int(step) for _, step in pruned] == [0, 2, 4]
    assert float(done[-1][0]) == results["precision"]["done"]
    files = list(tmp_path.glob("wandb/offline-run-*/*.wandb"))
    assert [b"precision" in each.read_bytes() for each in files] == [True, True]
    assert not watched.survivors()


@pytest.mark.slow
@pytest.mark.long
def test_the_doctor_proves_the_update_on_this_machine(tmp_path):
    findings = json.loads(lacuna("doctor", "--storage", tmp_path, "--json").stdout)
    [own] = findings["nodes"].values()
    assert findings["ok"]
    assert len(own["updates"]) == 8
    assert [(r["backend"], r["sum"]) for r in findings["collective"]["ranks"]] == [("gloo", 3)] * 2
    assert max(each["difference"] for each in own["updates"]) < 1e-3
    assert own["storage"][-1]["what"] == str(tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("address", "cause"),
    [("127.0.0.1:{}", "cannot join a Ray cluster"), ("http://127.0.0.1:{}", "ray job submit")],
)
def test_a_wrong_address_is_refused(tmp_path, address, cause):
    command = write_sweep(tmp_path, "tiny", [simnpo(1)])
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        flags = ["--address", address.format(closed.getsockname()[1])]
        assert cause in lacuna(*command[1:], *flags, cwd=tmp_path, expect=2).stderr
