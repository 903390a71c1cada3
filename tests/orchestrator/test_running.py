"""The threads that a rank gets on a cluster."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from orchestrator.planning.hardware import GB, Node
from orchestrator.running import _place
from tests.support.commands import ROOT
from tests.support.plans import attempts_of, plan_of

ON_RAY = """
import sys
from orchestrator.ray_tune.startup import ray_cluster

def threads(text=sys.argv[1]):
    from orchestrator.config.spec import TrialAttempt
    from orchestrator.ray_tune.staging import staged
    return staged(TrialAttempt.model_validate_json(text), "", []).placement.threads

with ray_cluster(None) as cluster:
    print(*cluster.on_each_node(threads).values())
"""


def placed(gpus, private=False):
    plan = plan_of({"testbeds": [{"use": "tiny", "gpus": gpus}], "methods": "npo"}, command="sweep")
    runner = SimpleNamespace(private=private, where="the cluster")
    return plan, _place(plan, plan.testbeds[0], runner, [Node(48, 4, 44 * GB)], 1)


@pytest.mark.parametrize(("gpus", "threads"), [(1, [12, 24, 2]), (0.25, [3, 6, 1])])
def test_a_gpu_rank_gets_its_share_of_its_nodes_cores(gpus, threads):
    _, placement = placed(gpus)
    assert placement.shares_cores and not placement.threads  # it reserves one core, as before
    assert [placement.on_node(*node).threads for node in [(48, 4), (192, 8), (2, 1)]] == threads


@pytest.mark.parametrize(("gpus", "private"), [(0, False), (0, True), (1, True)])
def test_other_ranks_of_a_small_model_keep_one_thread(gpus, private):
    _, placement = placed(gpus, private)
    assert not placement.shares_cores and not placement.threads


@pytest.mark.slow
@pytest.mark.long
def test_a_worker_reads_its_nodes_size_from_ray():
    plan, placement = placed(1)
    [attempt] = attempts_of(plan, placement=placement)
    variables = {"RAY_OVERRIDE_RESOURCES": '{"CPU": 4, "GPU": 2}', "PYTHONPATH": str(ROOT)}
    words = [sys.executable, "-c", ON_RAY, attempt.model_dump_json()]
    assert subprocess.check_output(words, env=os.environ | variables, text=True) == "2\n"
