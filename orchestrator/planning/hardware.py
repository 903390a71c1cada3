"""The machines that a sweep may use, and what a trial takes of them."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

import psutil

from lacuna.distributed.ranks import ParallelConfig

GB = 1 << 30


@dataclass(frozen=True)
class Node:
    """`count` alike machines, running or within the autoscaler's reach."""

    cpus: float
    gpus: float = 0
    gpu_memory: float | None = None
    """Bytes of one GPU, where that is known."""
    count: int = 1
    memory: float | None = None
    """Bytes of main memory, where that is known."""

    def max_ranks(self, gpus: float) -> int:
        """How many ranks one of them holds, at a core and `gpus` each."""
        return int(min(self.cpus, self.gpus * int(1 / gpus) if gpus else self.cpus))


@dataclass(frozen=True)
class Placement:
    layout: ParallelConfig
    gpus: float
    """For each rank."""
    threads: int | None = None
    """For each rank, where it gets more than one core."""
    one_node: bool = False
    """Whether all ranks must share a node."""

    def __str__(self) -> str:
        layout = self.layout
        parts = [
            "1 rank" if layout.ranks == 1 else f"{layout.ranks} ranks",
            f"{self.gpus:g} GPU each" if self.gpus else "CPU",
            f"ZeRO-{layout.stage(on_gpu=bool(self.gpus))}",
            *["offload"] * layout.offload,
            *["activation checkpointing"] * layout.activation_checkpointing,
        ]
        return ", ".join(parts)


def max_ranks(nodes: Sequence[Node], gpus: float) -> int:
    return sum(node.count * node.max_ranks(gpus) for node in nodes)


def max_ranks_per_node(nodes: Sequence[Node], gpus: float) -> int:
    """The most ranks that a single node holds."""
    return max(node.max_ranks(gpus) for node in nodes)


def this_machine() -> Node:
    import torch

    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    cards = [torch.cuda.get_device_properties(n) for n in range(torch.cuda.device_count())]
    gpu_memory = min((each.total_memory for each in cards), default=None)
    return Node(cpus or 1, len(cards), gpu_memory, memory=psutil.virtual_memory().total)


def size(count: float) -> str:
    return f"{count / GB:.1f} GB" if count >= GB else f"{count / (1 << 20):.1f} MB"
