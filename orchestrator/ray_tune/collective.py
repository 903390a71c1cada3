"""Runs a collective between Ray actors that are started and joined as a sweep's ranks are."""

from typing import Any

import ray
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from lacuna.common.errors import describe
from orchestrator.planning.hardware import max_ranks, max_ranks_per_node
from orchestrator.ray_tune.nodes import node_of, running_nodes
from orchestrator.ray_tune.workers import Config, RankZero, start_ranks

_MINUTES = 10
"""How long the ranks get to start and to answer, since a broken NCCL often hangs."""


class _RankZero:
    def __init__(self, config: Config) -> None:
        self._gpus = config["gpus"]
        self._rank, self._peers = start_ranks(config)

    def start_peers(self) -> list[ray.ObjectRef]:
        return [peer.sum_ranks.remote(self._gpus) for peer in self._peers]

    def sum_ranks(self) -> dict[str, Any]:
        return self._rank.sum_ranks(self._gpus)


def check_collective(scratch: str | None) -> dict[str, Any]:
    """Have two ranks add up their numbers, or as many as the running nodes hold."""
    nodes = [node_of(node["Resources"]) for node in running_nodes()]
    gpus = float(any(node.gpus for node in nodes))
    if not (count := min(2, max_ranks(nodes, gpus))):
        return {}
    finding: dict[str, Any] = {"what": f"ranks {count} in Ray actors"}
    config = {"ranks": count, "gpus": gpus, "cpus": 1, "scratch": scratch}
    config["one_node"] = count <= max_ranks_per_node(nodes, gpus)
    group = RankZero.default_resource_request(config).to_placement_group()
    bundle = PlacementGroupSchedulingStrategy(group, 0)
    actor = ray.remote(num_cpus=1, num_gpus=gpus, scheduling_strategy=bundle)(_RankZero)
    try:
        first = actor.remote(config)
        peers = ray.get(first.start_peers.remote(), timeout=60 * _MINUTES)
        finding["ranks"] = ray.get([first.sum_ranks.remote(), *peers], timeout=60 * _MINUTES)
    except ray.exceptions.GetTimeoutError:
        cause = "the cluster is busy, or the ranks cannot reach each other"
        return finding | {"error": f"no answer within {_MINUTES} minutes; {cause}"}
    except ray.exceptions.RayError as error:
        return finding | {"error": describe(getattr(error, "cause", None) or error)}
    finally:
        ray.util.remove_placement_group(group)  # this ends its actors
    if {rank["sum"] for rank in finding["ranks"]} != {count * (count + 1) / 2}:
        finding["error"] = "the all-reduce gave a wrong sum"
    return finding
