"""Real processes that die, hang and run out of room, against the same sweep undisturbed."""

import json
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from orchestrator import load_results
from tests.support.commands import LACUNA, PLUGINS, Watched, lacuna
from tests.support.faults import Sweep
from tests.support.marks import long

pytestmark = pytest.mark.slow


def finish(sweep, out="out", expect=0):
    watched = Watched(sweep.command(out), sweep.folder).wait()
    assert watched.exit_code() == expect, watched.log.read_text()
    assert not watched.survivors()
    return watched.log.read_text()


@pytest.fixture(scope="module")
def calm(tmp_path_factory):
    sweep = Sweep(tmp_path_factory.mktemp("one rank"), [2, 3, 9], checkpoint_minutes=1e-6)
    sweep.run_undisturbed()
    return sweep


HUNG = "it hung, with no progress for hang_minutes (0.3)"
OF_RANK_0 = {"5-4-0-kill": "its worker died", "8-4-0-freeze": HUNG}
OF_RANK_1 = {"5-4-1-kill": "rank 1 died", "6-4-1-hang": HUNG}


@pytest.mark.parametrize("troubles", [OF_RANK_1, *long(OF_RANK_0)], ids=["rank 1", "rank 0"])
def test_ranks_that_are_killed_or_hang_cost_no_result(tmp_path, troubles):
    causes = {int(trouble[0]): [cause] for trouble, cause in troubles.items()}
    layout = {"use": "tiny", "ranks": 2, "zero": 3}
    sweep = Sweep(tmp_path, [*causes], layout, checkpoint_minutes=1e-6, hang_minutes=0.3)
    sweep.run_undisturbed()
    sweep.plant(*troubles)
    assert "Traceback" not in finish(sweep)
    sweep.assert_same("out", "calm")
    assert sweep.setbacks() == causes
    # Each went on from its checkpoint: only the broken step ran again.
    assert all(calls <= steps + 1 for steps, calls in sweep.calls().items())
    assert not list(tmp_path.glob("out/checkpoints/*"))
    log = (tmp_path / "out" / "lacuna.log").read_text()
    assert log.count("attempt 2 on 2 ranks, CPU, ZeRO-3") == log.count("trying again") == 2


@pytest.mark.long
def test_a_trial_that_runs_out_of_memory_goes_on_in_smaller_passes(calm):
    calm.plant("9-cramped")
    try:
        shown = finish(calm, "cramped")
    finally:
        (calm.troubles / "9-cramped").unlink()
    assert "can't allocate memory" in shown
    assert "trying again with micro_batch 4" in shown
    calm.assert_same("cramped", "calm", rtol=0, atol=1e-3)


@pytest.mark.parametrize("sign", [signal.SIGKILL, signal.SIGINT, *long(signal.SIGTERM)])
def test_a_driver_that_is_stopped_leaves_nothing_and_loses_nothing(calm, sign):
    out = calm.folder / sign.name
    calm.plant("9-7-0-hang")
    (calm.troubles / "hanging").unlink(missing_ok=True)
    watched = Watched(calm.command(out), calm.folder)
    watched.wait(lambda: calm.hangs() and len(list(out.glob("trials/*.json"))) == 2)
    watched.wait(lambda: "2 done, 1 running" in lacuna("status", out).stdout)
    assert watched.exit_code() is None
    second = lacuna(*calm.command(out)[1:], cwd=calm.folder, expect=2)
    assert "another command is running in this folder" in second.stderr
    [reaper] = [each for each in watched.process.children() if "reaper" in str(each.cmdline())]
    scratch = Path(reaper.cmdline()[3])
    assert scratch.exists()
    assert {each.nice() for each in watched.process.children(True)} == {watched.process.nice()}

    watched.process.send_signal(sign)
    assert watched.wait().exit_code() == (-sign if sign == signal.SIGKILL else 130)
    assert not watched.survivors(timeout=20)
    assert not scratch.exists()
    assert "2 done, 1 not run yet" in lacuna("status", out).stdout

    calm.plant()
    finish(calm, out)
    calm.assert_same(out, "calm")
    assert calm.calls() == {9: 3}


def status_of(out):
    return json.loads(lacuna("status", out, "--json").stdout)


def test_one_trial_is_cancelled_at_once_and_runs_when_the_sweep_resumes(calm):
    out = calm.folder / "cancelled"
    calm.plant("9-7-0-hang")
    (calm.troubles / "hanging").unlink(missing_ok=True)
    watched = Watched(calm.command(out), calm.folder).wait(calm.hangs)
    watched.wait(
        lambda: status_of(out)["counts"]["done"] == 2 == 3 - len(status_of(out)["running"])
    )
    [running] = (status := status_of(out))["running"]
    assert (status["state"], status["seconds_left"] > 0) == ("running", True)
    done = load_results(out)["trial_id"][0]
    assert "has ended already" in lacuna("cancel", out, done, expect=2).stderr
    lacuna("cancel", out, running["trial_id"][:6])
    assert watched.wait().exit_code() == 0
    assert not watched.survivors()
    assert "trying again" not in watched.log.read_text()
    assert "2 done, 1 cancelled" in lacuna("status", out).stdout
    assert "no sweep is running" in lacuna("drain", out, expect=2).stderr

    calm.plant()
    finish(calm, out)
    calm.assert_same(out, "calm")


def test_a_drained_sweep_finishes_what_runs_and_starts_nothing(tmp_path):
    params = {"gate": str(tmp_path / "gate"), "number": {"grid": list(range(40))}}
    sweep = {"testbeds": "tiny", "methods": {"use": f"{PLUGINS}:Gated", "params": params}}
    sweep |= {"scorers": ["recall", "utility"]}
    (tmp_path / "s.yaml").write_text(json.dumps(sweep))
    watched = Watched([LACUNA, "sweep", "s.yaml", "--out", "out"], tmp_path)
    watched.wait(lambda: any(tmp_path.glob("out/trials/*.log")))
    lacuna("drain", out := tmp_path / "out")
    watched.wait(lambda: status_of(out)["state"] == "draining")
    running = {trial["trial_id"] for trial in status_of(out)["running"]}
    (tmp_path / "gate").touch()
    assert watched.wait().exit_code() == 0, watched.log.read_text()
    results = load_results(out)
    assert set(results["trial_id"]) == running and set(results["status"]) == {"done"}
    assert "was drained" in (shown := watched.log.read_text()) and "RankZero" not in shown
    assert (status_of(out)["state"], (out / "report.html").exists()) == ("stopped", True)
    assert {log.read_text() for log in out.glob("trials/*.log")} == {"waiting for the gate\n"}


@pytest.mark.long
def test_a_hangup_ends_the_sweep_and_its_trackers_and_a_damaged_checkpoint_is_redone(tmp_path):
    track = [{"use": "mlflow", "params": {"tracking_uri": str(tmp_path / "mlruns")}}]
    sweep = Sweep(tmp_path, [9], checkpoint_minutes=1e-6)
    sweep.run_undisturbed()
    plain = (tmp_path / "sweep.yaml").read_text()
    (tmp_path / "sweep.yaml").write_text(json.dumps(json.loads(plain) | {"track": track}))
    sweep.plant("9-7-0-hang")
    quiet = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_ALLOW_FILE_STORE": "true"}
    command = ["env", "--default-signal=HUP", *sweep.command()]  # the tests may run under nohup
    watched = Watched(command, tmp_path, **quiet).wait(sweep.hangs)
    watched.process.send_signal(signal.SIGHUP)
    assert watched.wait().exit_code() == 130
    assert not watched.survivors(timeout=20)
    [run] = tmp_path.glob("mlruns/*/*/meta.yaml")
    assert "status: 4" in run.read_text()  # FAILED, where an open run has 1

    largest = max(tmp_path.glob("out/checkpoints/*/step-*/*"), key=lambda f: f.stat().st_size)
    with largest.open("r+b") as file:
        file.seek(-100, 2)
        file.write(b"damage")
    (tmp_path / "sweep.yaml").write_text(plain)
    sweep.plant()
    sweep.run_undisturbed("out")
    sweep.assert_same("out", "calm")
    assert sweep.calls() == {9: 9}
    assert "is damaged, so the trial starts anew" in sweep.setbacks()[9][0]


def test_a_full_disk_stops_the_sweep_and_loses_nothing(calm):
    disk = calm.folder / "disk"
    disk.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=60m", "tmpfs", disk]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("needs root, for a small disk")
    try:
        # There is room for no checkpoint, which the trial of two steps is the first to want.
        (disk / "other").write_bytes(bytes(50 << 20))
        shown = finish(calm, disk / "out", expect=1)
        assert "No space left on device" in shown
        assert "make room, and the same command resumes" in shown
        assert "Traceback" not in shown
        assert "failed" not in set(load_results(disk / "out")["status"])
        subprocess.run(["mount", "-o", "remount,size=200m", disk], check=True)
        finish(calm, disk / "out")
        shutil.copytree(disk / "out", calm.folder / "roomy")
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)
    calm.assert_same("roomy", "calm")
