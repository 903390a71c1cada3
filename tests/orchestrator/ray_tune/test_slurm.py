"""examples/slurm.sbatch on a real SLURM of one node, in namespaces with no route out."""

import os
import shutil

import pytest

from tests.support.commands import ROOT
from tests.support.faults import Sweep
from tests.support.hosts import ADDRESSES, Host, wait_for

pytestmark = pytest.mark.cluster

_CONFIG = f"""
ClusterName=test
SlurmctldHost=laptop({ADDRESSES["laptop"]})
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket=/run/munge.socket,cred_expire=5
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=2
StateSaveLocation=/srv/state
SlurmdSpoolDir=/srv/spool
SlurmctldLogFile=/srv/slurmctld.log
SlurmdLogFile=/srv/slurmd.log
NodeName=laptop NodeAddr={ADDRESSES["laptop"]} CPUs=2 RealMemory=16000
PartitionName=all Nodes=ALL Default=YES
"""


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    needed = ("ip", "sbatch", "/usr/sbin/munged")
    assert os.geteuid() == 0 and all(map(shutil.which, needed)), f"needs root, and {needed}"
    folder = tmp_path_factory.mktemp("slurm")
    host = Host("laptop", folder)
    try:
        host.shared, host.environment["SLURM_CONF"] = folder / "shared", "/srv/slurm.conf"
        (host.home / "slurm.conf").write_text(_CONFIG)
        shutil.copy(ROOT / "examples" / "slurm.sbatch", host.home)
        host.run(
            "mkdir /srv/state /srv/spool; mungekey -c -k /srv/munge.key; "
            "munged --force --key-file=/srv/munge.key --socket=/run/munge.socket "
            "--pid-file=/run/munged.pid --log-file=/srv/munged.log --seed-file=/srv/seed; "
            "slurmctld; slurmd"
        )
        wait_for(lambda: "idle" in host.run("sinfo -h -o %T", None), "the node", 60)
        yield host
    finally:
        host.power_off()


def submit(node, out):
    command = f"sbatch --parsable -c 1 -o {out}.log /srv/slurm.sbatch sweep.yaml --out {out}"
    return node.run(f"cd /mnt; {command}").strip()


def ended(node, job):
    wait_for(lambda: not node.run(f"squeue -h -j {job}"), f"job {job}")
    return node.run(f"scontrol show job {job}")


def test_two_jobs_share_the_node_and_one_resumes_after_its_requeue(node):
    sweep = Sweep(node.shared, [8, 9], "tiny", checkpoint_minutes=1e-6)
    file = node.shared / "sweep.yaml"
    file.write_text(file.read_text().replace(str(node.shared), "/mnt"))
    sweep.plant("9-5-0-hang")
    job = submit(node, "out")
    wait_for(sweep.hangs, "the second trial")

    assert "ExitCode=0:0" in ended(node, submit(node, "calm"))
    node.run(f"scancel --batch --signal=USR1 {job}")  # as SLURM does before the time limit
    shown = ended(node, job)
    assert "Restarts=1" in shown and "ExitCode=0:0" in shown
    assert "1 of 2 trials are already in out" in (node.shared / "out.log").read_text()
    sweep.assert_same("out", "calm")
    assert sum(sweep.calls().values()) == 2 * (8 + 9) + 1  # only the hung step ran again

    assert "raylet" not in node.run("ps -eo comm,stat | grep -v ' Z'")
    assert node.run("ls /tmp | grep -c lacuna- || true").strip() == "0"
    assert node.attempts_to_reach_out() == 0


def test_a_cancelled_job_stays_cancelled(node):
    job = submit(node, "cancelled")
    wait_for((node.shared / "cancelled").exists, "the sweep")
    node.run(f"scancel {job}")
    shown = ended(node, job)
    assert "JobState=CANCELLED" in shown and "Restarts=0" in shown
