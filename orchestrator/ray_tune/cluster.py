"""A Ray cluster that has been started or joined, and the running of work on its nodes."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from lacuna.common.errors import InputError, Note
from orchestrator.planning.hardware import Node, this_machine
from orchestrator.planning.planner import Plan
from orchestrator.progress.console import print_note
from orchestrator.ray_tune.collective import check_collective
from orchestrator.ray_tune.nodes import autoscaler_config, node_of, possible_nodes, running_nodes
from orchestrator.ray_tune.ray_internals import HEAD_RESOURCE
from orchestrator.ray_tune.tuner import run_attempts
from orchestrator.scheduling.supervisor import Supervisor
from orchestrator.storage.run_folder import RunFolder
from orchestrator.storage.testbed_cache import discard

START_MINUTES = 20
"""How long a cloud worker may take to boot and to install the package."""
_T = TypeVar("_T")


class Cluster:
    """A `private` cluster is one machine, which runs no other trials than ours."""

    def __init__(self, scratch: Path, *, private: bool) -> None:
        self._scratch, self.private = scratch, private
        self.where = "this machine" if private else "the cluster"

    def on_each_node(
        self,
        work: Callable[[], _T],
        which: Callable[[dict[str, float]], Any] = lambda _: True,
        most_gpus: int = 0,
    ) -> dict[str, _T]:
        """Run `work` on each node whose resources pass `which`, and return results by address."""
        tasks: dict[str, Any] = {}
        for node in running_nodes():
            if which(node["Resources"]):
                on_node = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
                gpus = min(most_gpus, node["Resources"].get("GPU", 0))
                options = {"num_cpus": 0, "num_gpus": gpus, "scheduling_strategy": on_node}
                task = ray.remote(**options, max_calls=1)(lambda: work())
                name = node["NodeManagerAddress"]
                while name in tasks:  # Several nodes can share one address.
                    name += "'"
                tasks[name] = task.remote()
        return dict(zip(tasks, ray.get(list(tasks.values())), strict=True))

    def nodes(self) -> list[Node]:
        """Return all nodes that the autoscaler may start, or without one the running ones."""
        running = [node_of(node["Resources"]) for node in running_nodes()]
        config = None
        if not self.private:
            [config] = self.on_each_node(autoscaler_config, lambda r: HEAD_RESOURCE in r).values()
        nodes = possible_nodes(config, running) if config else running
        if any(node.gpus and not node.gpu_memory for node in running):
            machines = self.on_each_node(this_machine, lambda r: r.get("GPU")).values()
            gpu_memory = min(filter(None, (node.gpu_memory for node in machines)), default=None)
            nodes = [replace(node, gpu_memory=node.gpu_memory or gpu_memory) for node in nodes]
        return nodes

    def start_gpu_worker(self, note: Note) -> bool:
        """Have the autoscaler start a GPU worker if none runs. Return False if none came."""
        up = any(node["Resources"].get("GPU") for node in running_nodes())
        if up or not any(node.gpus for node in self.nodes()):
            return True
        note(f"no GPU worker is up; waiting up to {START_MINUTES} minutes for one to start")
        demand = ray.remote(num_cpus=0, num_gpus=1)(lambda: None).remote()
        return bool(ray.wait([demand], timeout=60 * START_MINUTES)[0])

    def check_collective(self) -> dict[str, Any]:
        return check_collective(str(self._scratch) if self.private else None)

    def check_sharing(self, folder: RunFolder) -> None:
        """Raise `InputError` if a machine that runs trials cannot see the folder."""
        if not self.private and not folder.bucket:
            seen = self.on_each_node(folder.shared.exists, lambda resources: resources.get("CPU"))
            if blind := [node for node, sees in seen.items() if not sees]:
                raise InputError(
                    f"{folder}: the node {blind[0]} cannot see this folder, and keep_weights "
                    "needs that; choose an --out on a shared disk or in S3"
                )

    def run(self, plan: Plan, supervisor: Supervisor) -> None:
        try:
            run_attempts(plan, supervisor, self._scratch, private=self.private)
        finally:
            if plan.has_real_people and not self.private:
                self._discard_copies(plan.real_testbeds)

    def _discard_copies(self, testbeds: list[str]) -> None:
        """Remove the models and probes that the nodes have fetched, since they hold secrets."""
        try:
            self.on_each_node(partial(discard, testbeds, ray.get_runtime_context().get_job_id()))
        except ray.exceptions.RayError:
            print_note("a node may still hold real people's data; run `lacuna clean` on each")
