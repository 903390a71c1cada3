"""Run folders and testbeds on a real S3 server: SeaweedFS, on loopback."""

import json
import shutil
import signal
import socket
import subprocess
from contextlib import ExitStack

import boto3
import pandas as pd
import pytest
from botocore.exceptions import BotoCoreError, ClientError

from lacuna import InputError
from orchestrator import load_results
from orchestrator.storage import folders, s3
from orchestrator.storage.activity import Activity, Announcer
from orchestrator.storage.run_folder import RunFolder
from orchestrator.storage.s3 import Bucket
from orchestrator.storage.testbed_cache import open_remote
from tests.support.commands import Watched, lacuna
from tests.support.faults import Sweep
from tests.support.hosts import wait_for
from tests.support.made_up_runs import run, trial

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("weed"), reason="needs SeaweedFS's `weed` on PATH"),
]


@pytest.fixture(scope="module", autouse=True)
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("s3")
    user = {"name": "test", "credentials": [{"accessKey": "key", "secretKey": "secret"}]}
    (folder / "s3.json").write_text(json.dumps({"identities": [user | {"actions": ["Admin"]}]}))
    names = [f"{p}.port{k}" for p in ("master", "volume", "filer", "s3") for k in ("", ".grpc")]
    with ExitStack() as stack:
        free = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in names]
        ports = {name: each.getsockname()[1] for name, each in zip(names, free, strict=True)}
    flags = "-s3 -s3.config=s3.json -s3.port.iceberg=0 -ip=127.0.0.1 -ip.bind=127.0.0.1 -dir=."
    flags += " -master.telemetry=false -master.volumeSizeLimitMB=256 -volume.max=50"
    command = ["weed", "server", *flags.split(), *(f"-{k}={v}" for k, v in ports.items())]
    with pytest.MonkeyPatch.context() as patch, (folder / "log").open("w") as log:
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{ports['s3.port']}")
        patch.setenv("AWS_ACCESS_KEY_ID", "key")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("NO_PROXY", "127.0.0.1")
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
        try:
            wait_for(has_bucket, "the S3 server", 120)
            yield
        finally:
            process.kill()
            process.wait()


def has_bucket():
    try:
        return boto3.session.Session().client("s3").create_bucket(Bucket="lab")
    except (BotoCoreError, ClientError):
        return False


def upload(testbed, uri):
    target = Bucket(uri)
    for name in ("manifest.json", *testbed.manifest.files):
        target.store(testbed.path / name, name)
    return target


def test_a_testbed_is_fetched_once_and_checked(tiny, monkeypatch, tmp_path):
    damaged = upload(tiny, "s3://lab/damaged")
    damaged.store(tiny.path / "people.parquet", "probes.parquet")
    with pytest.raises(
        InputError, match=r"s3://lab/damaged: .*probes.parquet: truncated or changed"
    ):
        open_remote("s3://lab/damaged")
    upload(tiny, "s3://lab/whole")
    first = open_remote("s3://lab/whole")
    assert first.content_hash == tiny.content_hash
    assert open_remote("s3://lab/damaged").path == first.path  # nothing of it is read again
    for uri, cause in (("s3://lab/none", "not a testbed"), ("s3://none/bed", "NoSuchBucket")):
        with pytest.raises(InputError, match=cause):
            open_remote(uri)


def test_a_lock_that_is_no_longer_renewed_is_taken_over(monkeypatch, tmp_path):
    monkeypatch.setattr(s3, "_STALE_S", 2)
    (tmp_path / "lock").write_text("of a killed command")
    own = Bucket("s3://lab/stale")
    own.store(tmp_path / "lock", ".lock")
    with own.claim("busy"):
        assert own.names() == [".lock"]
    assert own.names() == []


def test_a_command_elsewhere_sees_a_running_sweep_and_drains_it():
    running = RunFolder(out := "s3://lab/running")
    running.write_manifest(run([trial(0, 12)])[0])
    with Announcer(running) as announcer:
        wait_for(lambda: Activity.read(RunFolder(out)), "the activity")
        assert "It is running" in lacuna("status", out).stdout
        lacuna("drain", out), lacuna("cancel", out, "t0")
        wait_for(lambda: announcer.requests == {"drain", "t0"}, "the requests")
    assert Bucket(out).names() == ["run.json"]


@pytest.mark.long
def test_a_sweep_in_s3_survives_a_killed_driver_and_equals_one_on_disk(tiny, tmp_path):
    upload(tiny, "s3://lab/beds/tiny")
    keys = {"keep_weights": "all", "checkpoint_minutes": 1e-6}
    sweep = Sweep(tmp_path, [2, 6], "s3://lab/beds/tiny", **keys)
    sweep.run_undisturbed()
    out = "s3://lab/runs/my run"
    sweep.plant("6-5-0-hang")
    watched = Watched(sweep.command(out), tmp_path)
    watched.wait(lambda: sweep.hangs() and Bucket(out).names("trials/"))
    assert "another command is" in lacuna(*sweep.command(out)[1:], cwd=tmp_path, expect=2).stderr
    watched.wait(lambda: "1 done, 1 running" in lacuna("status", out).stdout)
    assert watched.exit_code() is None
    watched.process.send_signal(signal.SIGKILL)
    assert not watched.wait().survivors()

    sweep.plant()
    lacuna(*sweep.command(out)[1:], cwd=tmp_path)
    assert sweep.calls() == {6: 2}
    assert not Bucket(out).names("checkpoints/")
    with folders.reading(out) as copy:
        sweep.assert_same(copy, "calm")
        weights = sorted(tmp_path.glob("calm/weights/*/model.safetensors"))
        assert len(weights) == 2
        for file in weights:
            assert (copy / file.relative_to(tmp_path / "calm")).read_bytes() == file.read_bytes()
        assert (copy / "pareto.png").exists()
        assert "attempt 1" in (copy / "lacuna.log").read_text()
        pd.testing.assert_frame_equal(load_results(out), load_results(copy))
