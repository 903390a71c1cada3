"""Ranks on a real Ray that is told that it has GPUs."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from lacuna.common.environment import environment
from orchestrator import load_results
from tests.support.commands import lacuna

TWO_GPUS = {"RAY_OVERRIDE_RESOURCES": '{"CPU": 2, "GPU": 2}', "CUDA_VISIBLE_DEVICES": "5,3"}
without_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")


@pytest.mark.parametrize(
    "gpus",
    [[("a", ["2"]), ("b", ["0"]), ("a", ["1"]), ("b", ["3"]), ("c", ["2"])], [("a", [])] * 2],
)
def test_a_rank_sees_the_gpus_that_ray_train_would_show_it_with_its_own_first(gpus):
    from ray.train.v2._internal.callbacks import accelerators

    from orchestrator.ray_tune.workers import Rank

    workers = [SimpleNamespace(node_id=node, accelerator_ids={"GPU": ids}) for node, ids in gpus]
    for rank, ids in enumerate(
        accelerators._get_visible_accelerator_ids_per_worker(workers, "GPU")
    ):
        with environment({"CUDA_VISIBLE_DEVICES": "7"}):
            Rank(rank, None).share_gpus(gpus)
            seen = os.environ["CUDA_VISIBLE_DEVICES"].split(",")
        assert sorted(seen) == ids.split(",")
        assert seen[:1] == (gpus[rank][1] or [""])


@pytest.mark.slow
@pytest.mark.long
@without_gpu
def test_a_trial_that_was_given_a_gpu_does_not_run_on_the_cpu(tmp_path):
    (tmp_path / "s.yaml").write_text("testbeds: [{use: tiny, gpus: 1}]\nmethods: [simnpo]")
    with environment(TWO_GPUS):
        lacuna("sweep", "s.yaml", "--out", "out", cwd=tmp_path, expect=1)
    [error] = load_results(tmp_path / "out")["error"]
    assert f"gave this rank a GPU, but PyTorch {torch.__version__}" in error


@pytest.mark.slow
@pytest.mark.long
@without_gpu
def test_actors_share_their_gpus_and_the_doctor_finds_them_unusable():
    with environment(TWO_GPUS):
        done = subprocess.run([sys.executable, __file__], capture_output=True, timeout=600)
    assert not done.returncode, done.stderr.decode()
    visible, finding = json.loads(done.stdout.splitlines()[-1])
    assert sorted(visible) == ["3,5", "5,3"]
    assert finding["what"] == "ranks 2 in Ray actors"
    assert finding["error"].startswith("the node 127.0.0.1 gave this rank a GPU, but PyTorch")


if __name__ == "__main__":  # Ray reads its environment on import, so it needs a new process
    from orchestrator.ray_tune.startup import ray_cluster

    with ray_cluster(None) as cluster:
        import ray
        from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

        from orchestrator.ray_tune.workers import RankZero, start_ranks

        def visible(_=None):
            return os.environ["CUDA_VISIBLE_DEVICES"]

        def visible_to_each_rank():
            _, [peer] = start_ranks(config)
            return [visible(), ray.get(peer.__ray_call__.remote(visible))]

        finding = cluster.check_collective()
        config = {"ranks": 2, "gpus": 1, "cpus": 1, "one_node": True, "scratch": str(Path.cwd())}
        group = RankZero.default_resource_request(config).to_placement_group()
        bundle = PlacementGroupSchedulingStrategy(group, 0)
        task = ray.remote(num_gpus=1, scheduling_strategy=bundle)(visible_to_each_rank)
        print(json.dumps([ray.get(task.remote()), finding]))
