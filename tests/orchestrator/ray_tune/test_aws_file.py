"""What cluster.yaml starts, by Ray's own schedulers and EC2's own schema. Nothing contacts AWS."""

from collections import Counter

import botocore.session
import pytest
import yaml
from botocore.validate import validate_parameters
from ray.autoscaler._private import resource_demand_scheduler as older
from ray.autoscaler.v2.instance_manager.config import AutoscalingConfig
from ray.autoscaler.v2.scheduler import ResourceDemandScheduler, SchedulingRequest
from ray.autoscaler.v2.utils import ResourceRequestUtil
from ray.core.generated.autoscaler_pb2 import GangResourceRequest

from orchestrator.ray_tune.workers import RankZero
from tests.support.commands import ROOT

DOLLARS = {"one_gpu": 2.24, "four_gpus": 10.49, "eight_gpus": 30.13}


@pytest.fixture
def config():
    return yaml.safe_load((ROOT / "cluster.yaml").read_text())


def started(config, trials, ranks, cpus=1):
    """The workers that the autoscaler of `ray up` starts for waiting trials."""
    keys = {"ranks": ranks, "gpus": 1, "cpus": cpus, "one_node": True}
    request, gangs = RankZero.default_resource_request(keys), []
    assert request.strategy == "STRICT_PACK"  # which reaches the autoscaler as an affinity
    for trial in range(trials):
        together = [(ResourceRequestUtil.PlacementConstraintType.AFFINITY, f"_PG_{trial}", "")]
        bundles = [ResourceRequestUtil.make(bundle, together) for bundle in request.bundles]
        gangs.append(GangResourceRequest(requests=bundles))
    reply = ResourceDemandScheduler().schedule(
        SchedulingRequest(
            disable_launch_config_check=True,
            node_type_configs=AutoscalingConfig(config, True).get_node_type_configs(),
            max_num_nodes=config["max_workers"],  # the head is not among this request's nodes
            gang_resource_requests=gangs,
        )
    )
    return {launch.instance_type: launch.count for launch in reply.to_launch}


@pytest.mark.parametrize("cpus", [1, 8])
@pytest.mark.parametrize(
    ("trials", "ranks", "workers"),
    [
        (5, 1, {"one_gpu": 5}),
        (64, 1, {"one_gpu": 8}),
        (1, 2, {"four_gpus": 1}),
        (5, 2, {"four_gpus": 2}),
        (1, 4, {"four_gpus": 1}),
    ],
)
def test_a_sweep_starts_the_smallest_machines_that_hold_it(config, trials, ranks, workers, cpus):
    assert started(config, trials, ranks, cpus) == workers


def test_the_largest_machine_starts_once_it_is_allowed(config):
    config["available_node_types"]["eight_gpus"]["max_workers"] = 1
    assert started(config, 1, 8) == {"eight_gpus": 1}
    assert "eight_gpus" in started(config, 5, 2)  # which is why it is off


@pytest.mark.parametrize("trials", [5, 8, 64])
def test_the_older_autoscaler_keeps_to_the_cost_in_the_how_to(config, trials):
    def score(resources, demands, _type):
        return older._resource_based_utilization_scorer(
            resources, demands, node_availability_summary=None
        )

    types, demands = config["available_node_types"], [{"CPU": 1, "GPU": 1}] * trials
    workers, _ = older.get_nodes_for(types, {"head": 1}, "head", 8, demands, score)
    assert workers and "eight_gpus" not in workers
    assert sum(map(DOLLARS.get, Counter(workers).elements())) < 35


def test_every_node_is_a_request_that_ec2_takes_and_keeps_out_of_rays_open_group(config):
    ec2 = botocore.session.Session().get_service_model("ec2")
    shape = ec2.operation_model("RunInstances").input_shape
    for kind in config["available_node_types"].values():
        node = kind["node_config"]
        validate_parameters(node | {"MinCount": 1, "MaxCount": 1}, shape)
        assert node["InstanceType"] in shape.members["InstanceType"].enum
        assert node["SecurityGroupIds"] == ["sg-CHANGE"]
        # gp3 gives a quarter of a MiB/s for each of its 3000 IOPS.
        assert 125 < node["BlockDeviceMappings"][0]["Ebs"]["Throughput"] <= 3000 / 4
