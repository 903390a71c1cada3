"""Describes a Ray cluster's nodes: those that run, and those that the autoscaler may start."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import ray
import yaml

from orchestrator.planning.hardware import GB, Node
from orchestrator.ray_tune.ray_internals import BOOTSTRAP_CONFIG


def running_nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


def node_of(resources: dict[str, float], count: int = 1) -> Node:
    cpus, gpus, size = resources.get("CPU", 0), resources.get("GPU", 0), resources.get("CARD_GB")
    # Ray counts as `memory` only what its object store leaves.
    memory = resources.get("memory", 0) + resources.get("object_store_memory", 0)
    return Node(cpus, gpus, size and size * GB, count, memory or None)


def possible_nodes(config: dict[str, Any], running: list[Node]) -> list[Node]:
    """Return the most machines that a cluster file allows."""
    if config["provider"]["type"] == "local":
        # On-premises nodes list no resources, so assume that a missing one equals the largest.
        absent = 1 + len(config["provider"].get("worker_ips") or ()) - len(running)
        return running + [max(running, key=lambda node: (node.gpus, node.cpus))] * absent
    kinds, most = config["available_node_types"], config.get("max_workers", 0)
    machines = {name: node_of(kind.get("resources") or {}) for name, kind in kinds.items()}
    spare, nodes = most - sum(kind.get("min_workers", 0) for kind in kinds.values()), []
    # All types share the cluster's `max_workers`, so the largest machines get the spare places.
    for name in sorted(kinds, key=lambda name: (-machines[name].gpus, -machines[name].cpus)):
        is_head, least = name == config["head_node_type"], kinds[name].get("min_workers", 0)
        allowed = min(most, kinds[name].get("max_workers", 0 if is_head else most))
        further = max(0, min(spare, allowed - least))
        spare -= further
        if allowed or is_head:
            nodes.append(replace(machines[name], count=least + further + is_head))
    return nodes


def autoscaler_config() -> dict[str, Any] | None:
    file = Path.home() / BOOTSTRAP_CONFIG
    return yaml.safe_load(file.read_text()) if file.exists() else None
