"""The real `ray up` on examples/on-premises.yaml. The tests run in order, on one cluster."""

import json
import os
import re
import shlex
import shutil
import subprocess
import time
from contextlib import ExitStack
from types import SimpleNamespace

import psutil
import pytest
import yaml

from orchestrator import load_results
from tests.support.commands import ROOT
from tests.support.faults import Sweep
from tests.support.hosts import ADDRESSES, Host, wait_for

pytestmark = pytest.mark.cluster
FILE = "/srv/cluster.yaml"


def cluster_file():
    config = yaml.safe_load((ROOT / "examples" / "on-premises.yaml").read_text())
    config["provider"] |= {"head_ip": ADDRESSES["head"], "worker_ips": [ADDRESSES["worker"]]}
    config["auth"]["ssh_user"] = "root"
    del config["setup_commands"][:2]  # they download; ~/venv is the tests' own instead
    for node in ("head", "worker"):  # so that two ranks need both hosts
        config[f"{node}_start_ray_commands"][-1] += " --num-cpus=1 --object-store-memory=200000000"
    return yaml.safe_dump(config)


@pytest.fixture(scope="module")
def net(tmp_path_factory):
    needed = ("ip", "rsync", "ssh", "/usr/sbin/sshd")
    assert os.geteuid() == 0 and all(map(shutil.which, needed)), f"needs root, and {needed}"
    folder = tmp_path_factory.mktemp("hosts")
    with ExitStack() as stack:
        hosts = {}
        for name in ADDRESSES:
            hosts[name] = Host(name, folder, hosts.get("laptop"))
            stack.callback(hosts[name].power_off)
        laptop = hosts["laptop"]
        laptop.run("ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/lacuna")
        for name in ("head", "worker"):
            hosts[name].serve_ssh((laptop.home / ".ssh" / "lacuna.pub").read_text())
        (laptop.home / "cluster.yaml").write_text(cluster_file())
        laptop.run(f"cd {shlex.quote(str(ROOT))}; ray up -y {FILE}")
        wait_for(lambda: "/2.0 CPU" in hosts["head"].run("ray status", None), "the worker", 200)
        yield SimpleNamespace(**hosts, shared=folder / "shared")


def sweep_in(net, name, steps, testbed, **keys):
    (folder := net.shared / name).mkdir()
    sweep = Sweep(folder, steps, testbed, **keys)
    file = folder / "sweep.yaml"
    file.write_text(file.read_text().replace(str(net.shared), "/mnt"))
    return sweep


def on_head(name, out):
    return f"cd /mnt/{name}; lacuna sweep sweep.yaml --address auto --out {out}"


def test_the_doctor_examines_both_nodes(net):
    net.laptop.run(f"ray exec {FILE} 'lacuna doctor --address auto --storage /mnt --json > /mnt/d'")
    findings = json.loads((net.shared / "d").read_text())
    assert findings["ok"]
    assert sorted(findings["nodes"]) == [ADDRESSES["head"], ADDRESSES["worker"]]
    assert [len(each["updates"]) for each in findings["nodes"].values()] == [8, 8]
    assert {rank["node"] for rank in findings["collective"]["ranks"]} == set(findings["nodes"])
    assert (net.worker.home / "lacuna-sweep" / "pyproject.toml").exists()
    assert not (net.worker.home / "lacuna-sweep" / ".venv").exists()


def test_the_cluster_wants_its_token_and_hides_its_dashboard(net):
    assert "127.0.0.1:8265" in net.head.run("ss -ltnH 'sport = 8265'")
    assert "uthentication" in net.head.run("RAY_AUTH_TOKEN=wrong ray job list", expect=1)


def test_what_the_cluster_cannot_do_is_refused(net):
    sweep_in(net, "large", [1], {"use": "tiny", "ranks": 3})
    assert "but the cluster can hold 2" in net.head.run(on_head("large", "out"), expect=2)
    sweep_in(net, "unshared", [1], "tiny", keep_weights="all")
    shown = net.head.run(on_head("unshared", "/srv/out"), expect=2)
    assert f"the node {ADDRESSES['worker']} cannot see this folder" in shown


def test_a_job_runs_across_both_hosts_after_the_laptop_has_gone(net, tiny):
    shutil.copytree(tiny.path, net.head.home / "bed")  # which the worker has to fetch
    sweep = sweep_in(net, "job", [3, 4], {"use": "/srv/bed", "ranks": 2, "zero": 3})
    tunnel = psutil.Popen(net.laptop.command(f"ray dashboard {FILE}"), stdin=subprocess.PIPE)
    wait_for(lambda: net.laptop.run("ss -ltnH 'sport = 8265'"), "the tunnel", 60)
    net.laptop.run(
        "cd /mnt/job; ray job submit --address http://127.0.0.1:8265 --no-wait --submission-id one "
        "--working-dir . -- lacuna sweep sweep.yaml --address auto --out /mnt/job/out"
    )
    for process in tunnel.children(recursive=True):
        process.kill()
    net.laptop.run("ip addr flush dev eth0")
    wait_for(lambda: re.search("succeeded|failed", net.head.run("ray job status one")), "the job")
    net.laptop.run(f"ip addr add {ADDRESSES['laptop']}/24 dev eth0")
    assert "2 trials: 2 done" in net.head.run("ray job logs one")
    assert len(list(net.worker.home.glob(".cache/lacuna-sweep/testbeds/*/*/manifest.json"))) == 1

    net.laptop.run(f"ray rsync-down {FILE} /mnt/job/out/ /srv/out/")
    assert (net.laptop.home / "out" / "pareto.png").exists()
    file = sweep.folder / "sweep.yaml"
    file.write_text(file.read_text().replace('"ranks": 2, "zero": 3', '"ranks": 1'))
    net.head.run(on_head("job", "one-rank"))
    sweep.assert_same("out", "one-rank", rtol=0, atol=1e-3)


def test_people_are_deleted_on_the_cluster_and_no_node_keeps_their_data(net):
    net.head.run(f"python {shlex.quote(str(ROOT / 'examples/company.py'))} /srv/company")
    files = "--corpus train.jsonl --records customers.csv --forget delete.txt"
    forget = f"lacuna forget --model tuned --base base {files} --address auto --out /mnt/clean"
    started = time.time()
    before = {file for host in (net.head, net.worker) for file in host.stored()}
    assert "Verdict: no_trace, passed" in net.head.run(f"cd /srv/company; {forget}")
    assert list(load_results(net.shared / "clean/runs/retrain")["status"]) == ["done", "done"]
    assert [file.parent.name for file in net.shared.glob("clean/**/*.safetensors")] == ["model"]
    assert {file for host in (net.head, net.worker) for file in host.stored()} == before
    assert (net.worker.home / ".cache/lacuna-sweep/testbeds").stat().st_mtime > started


def test_a_lost_worker_costs_no_result(net):
    sweep = sweep_in(net, "lost", [8, 9], "tiny", checkpoint_minutes=1e-6)
    net.head.run(on_head("lost", "calm"))
    assert net.worker.attempts_to_reach_out() == 0
    sweep.plant("8-5-0-worker", "9-5-0-worker")
    driver = subprocess.Popen(net.head.command(on_head("lost", "out")))
    wait_for(sweep.hangs, "a trial on the worker")
    net.worker.power_off()
    assert driver.wait(400) == 0
    sweep.assert_same("out", "calm")
    assert sorted(sweep.setbacks().values()) == [[], ["its worker died"]]
    assert sum(sweep.calls().values()) == 8 + 9 + 1  # only the broken step ran again
    assert len(load_results(sweep.folder / "out")) == 2


def test_ray_down_stops_the_head(net):
    assert "raylet" in net.head.run("ps -eo comm")
    net.laptop.run(f"cd {shlex.quote(str(ROOT))}; ray down -y {FILE}")
    wait_for(lambda: "raylet" not in net.head.run("ps -eo comm,stat | grep -v ' Z'"), "its end", 60)
    assert net.head.attempts_to_reach_out() == 0


def test_the_doctor_asks_the_autoscaler_for_a_gpu_worker(net):
    """The head has the AWS file and no autoscaler, so the test starts the worker that it wants."""
    shutil.copy(ROOT / "cluster.yaml", net.laptop.home / "ray_bootstrap_config.yaml")
    net.laptop.run("ray start --head --num-cpus=0 --include-dashboard=false --port=6390")
    address = f"--address {ADDRESSES['laptop']}:6390"
    doctor = subprocess.Popen(net.laptop.command(f"lacuna doctor {address} --json > /mnt/gpu"))
    wait_for(lambda: "{'GPU': 1.0}" in net.laptop.run(f"ray status {address}", None), "the demand")
    net.laptop.run(f"ray start {address} --num-cpus=1 --num-gpus=1")
    assert doctor.wait(400) == 1  # that worker only claims to have a GPU
    findings = json.loads((net.shared / "gpu").read_text())
    [problem] = findings["problems"]
    assert len(findings["nodes"]) == 2 and "gave this rank a GPU, but PyTorch" in problem
