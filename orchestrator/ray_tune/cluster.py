"""A Ray that has been started or joined: its machines, and running trials on them."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import ray
import yaml
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from lacuna.common.errors import InputError
from orchestrator.planning.hardware import GB, Node, this_machine
from orchestrator.planning.planner import Plan
from orchestrator.scheduling.dispatcher import TrialDispatcher
from orchestrator.storage.run_folder import RunFolder

START_MINUTES = 20
"""How long a cloud worker may take to boot and to install the package."""
_HEAD = "node:__internal_head__"
_GPU_MEMORY = "CARD_GB"
_T = TypeVar("_T")


class Cluster:
    def __init__(self, scratch: Path, *, private: bool) -> None:
        self._scratch, self.private = scratch, private
        self.where = "this machine" if private else "the cluster"

    def on_each(
        self,
        work: Callable[[], _T],
        which: Callable[[dict[str, float]], Any] = lambda _: True,
        most_gpus: int = 0,
    ) -> dict[str, _T]:
        """What `work` returns on each running node whose resources suit `which`, by address."""
        tasks: dict[str, Any] = {}
        for node in running_nodes():
            if which(node["Resources"]):
                there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
                gpus = min(most_gpus, node["Resources"].get("GPU", 0))
                once = ray.remote(num_cpus=0, num_gpus=gpus, scheduling_strategy=there, max_calls=1)
                task = once(lambda: work())
                name = node["NodeManagerAddress"]
                tasks[name + "'" * sum(k.rstrip("'") == name for k in tasks)] = task.remote()
        return dict(zip(tasks, ray.get(list(tasks.values())), strict=True))

    def nodes(self) -> list[Node]:
        """Those that run, or all that the autoscaler may start."""
        running = [node_of(node["Resources"]) for node in running_nodes()]
        config = None
        if not self.private:
            [config] = self.on_each(_autoscaler_config, lambda own: _HEAD in own).values()
        nodes = reach(config, running) if config else running
        if any(node.gpus and not node.gpu_memory for node in running):
            found = self.on_each(this_machine, lambda own: own.get("GPU")).values()
            gpu_memory = min(filter(None, (node.gpu_memory for node in found)), default=None)
            nodes = [replace(node, gpu_memory=node.gpu_memory or gpu_memory) for node in nodes]
        return nodes

    def start_gpu_worker(self, note: Callable[[str], None]) -> bool:
        """Have the autoscaler start one if it may and none runs. False means that none came."""
        up = any(node["Resources"].get("GPU") for node in running_nodes())
        if up or not any(node.gpus for node in self.nodes()):
            return True
        note(f"no GPU worker is up; waiting up to {START_MINUTES} minutes for one to start")
        demand = ray.remote(num_cpus=0, num_gpus=1)(lambda: None).remote()
        return bool(ray.wait([demand], timeout=60 * START_MINUTES)[0])

    def check_sharing(self, folder: RunFolder) -> None:
        if not self.private and not folder.bucket:
            seen = self.on_each(folder.shared.exists, lambda own: own.get("CPU"))
            if blind := [node for node, sees in seen.items() if not sees]:
                raise InputError(
                    f"{folder}: the node {blind[0]} cannot see this folder, and keep_weights "
                    "needs that; choose an --out on a shared disk or in S3"
                )

    def run(self, dispatcher: TrialDispatcher, plan: Plan) -> None:
        from orchestrator.ray_tune.tuner import run_trials

        run_trials(dispatcher, plan, self._scratch, private=self.private)


def running_nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


def node_of(resources: dict[str, float], count: int = 1) -> Node:
    cpus, gpus, gpu_memory = (
        resources.get("CPU", 0),
        resources.get("GPU", 0),
        resources.get(_GPU_MEMORY),
    )
    # Ray counts as `memory` what its object store leaves.
    memory = resources.get("memory", 0) + resources.get("object_store_memory", 0)
    return Node(cpus, gpus, gpu_memory and gpu_memory * GB, count, memory or None)


def reach(config: dict[str, Any], running: list[Node]) -> list[Node]:
    """The most machines that a cluster file allows."""
    if config["provider"]["type"] == "local":
        # Machines of one's own declare nothing. One that has yet to join is taken for the largest.
        absent = 1 + len(config["provider"].get("worker_ips") or ()) - len(running)
        largest = max(running, key=lambda node: (node.gpus, node.cpus))
        return running + [largest] * absent
    most = config.get("max_workers", 0)
    nodes = [
        node_of(
            kind.get("resources") or {},
            min(most, kind.get("max_workers", most)) + (name == config["head_node_type"]),
        )
        for name, kind in config["available_node_types"].items()
    ]
    return [node for node in nodes if node.count]


def _autoscaler_config() -> dict[str, Any] | None:
    file = Path.home() / "ray_bootstrap_config.yaml"
    return yaml.safe_load(file.read_text()) if file.exists() else None
