"""The machines that a sweep may use."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

import psutil

GB = 1 << 30


@dataclass(frozen=True)
class Node:
    """`count` identical machines, which are running or which the autoscaler may start."""

    cpus: float
    gpus: float = 0
    gpu_memory: float | None = None
    """The bytes of one GPU, if known."""
    count: int = 1
    memory: float | None = None
    """The bytes of main memory, if known."""

    def max_ranks(self, gpus: float) -> int:
        """Return how many ranks one machine holds, at a core and `gpus` each."""
        return int(min(self.cpus, self.gpus * int(1 / gpus) if gpus else self.cpus))


def max_ranks(nodes: Sequence[Node], gpus: float) -> int:
    return sum(node.count * node.max_ranks(gpus) for node in nodes)


def max_ranks_per_node(nodes: Sequence[Node], gpus: float) -> int:
    """Return the most ranks that a single node holds."""
    return max(node.max_ranks(gpus) for node in nodes)


def this_machine() -> Node:
    import torch

    from lacuna.distributed.gpus import refuse_unusable_gpu

    refuse_unusable_gpu()
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    gpus = [torch.cuda.get_device_properties(n) for n in range(torch.cuda.device_count())]
    gpu_memory = min((gpu.total_memory for gpu in gpus), default=None)
    return Node(cpus or 1, len(gpus), gpu_memory, memory=psutil.virtual_memory().total)


def format_bytes(count: float) -> str:
    return f"{count / GB:.1f} GB" if count >= GB else f"{count / (1 << 20):.1f} MB"
