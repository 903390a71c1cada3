"""Chooses each testbed's parallelism for the available machines."""

import itertools
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import get_args

from lacuna.common.errors import InputError
from lacuna.common.parallel import ParallelConfig
from orchestrator.config.spec import Placement
from orchestrator.config.sweep_file import Automatic
from orchestrator.planning.estimates import memory
from orchestrator.planning.hardware import Node, format_bytes, max_ranks, max_ranks_per_node
from orchestrator.planning.sweep_testbed import SweepTestbed
from orchestrator.process import LARGE_MODEL

_HEADROOM = 0.9
_FRACTIONS = (0.125, 0.25, 0.5, 1)
Nodes = Sequence[Node]


def place(testbed: SweepTestbed, nodes: Nodes, source: str, where: str) -> Placement:
    """Fill in what is `auto`, and refuse what the machines can never run. `where` names them."""
    placement = _resolve_auto(testbed, nodes, f"{source}: {testbed.key}", where)
    fits_one_node = placement.layout.ranks <= max_ranks_per_node(nodes, placement.gpus)
    return replace(placement, one_node=fits_one_node)


def _resolve_auto(testbed: SweepTestbed, nodes: Nodes, key: str, where: str) -> Placement:
    use = testbed.use
    gpus = float(any(node.gpus for node in nodes)) if use.gpus is None else use.gpus
    room, ranks = max_ranks(nodes, gpus), use.layout.ranks
    if gpus and not any(node.gpus for node in nodes):
        raise InputError(f"{key}.gpus: {where} has no GPU")
    if ranks > room:
        needs = "a CPU and a GPU each" if gpus else "a CPU each"
        raise InputError(f"{key}.ranks: {ranks} ranks need {needs}, but {where} can hold {room}")
    given, gpu_memory, auto = Placement(use.layout, gpus), smallest_gpu_memory(nodes), use.auto
    if not gpus:
        return given
    if not auto and gpu_memory and not use.model_fields_set & set(get_args(Automatic)):
        # The file sets no parallelism, so any will do, and the default one is tried first.
        auto = tuple(key for key in get_args(Automatic) if key != "gpus")
    if not auto:
        return given
    if gpu_memory is None:
        raise InputError(f"{key}: auto needs the GPUs' memory; give each GPU node type a CARD_GB")
    most, usable = 1 if gpus < 1 else room, _HEADROOM * gpu_memory * gpus
    on_one_node = min(most, max_ranks_per_node(nodes, gpus))
    options = list(_options(use.layout, auto, gpus, on_one_node, most))
    for option in options:
        need = memory(testbed, option).gpu
        if need <= usable and not _short_of_main_memory(testbed, option, nodes):
            if "gpus" in auto and option.layout.ranks == 1:
                share = next(f for f in _FRACTIONS if need <= _HEADROOM * gpu_memory * f)
                return replace(option, gpus=share)
            return option
    if not use.auto:
        return given
    least = min(options, key=lambda option: memory(testbed, option).gpu)
    need, main = memory(testbed, least).gpu, _short_of_main_memory(testbed, least, nodes)
    if main and need <= usable:
        raise InputError(f"{key}: auto: what fits a GPU of {format_bytes(gpu_memory)} {main}")
    even = f"even {least} needs about {format_bytes(need)}"
    raise InputError(f"{key}: auto: nothing fits a GPU of {format_bytes(gpu_memory)}; {even}")


def memory_warning(testbed: SweepTestbed, placement: Placement, nodes: Nodes) -> str | None:
    """Return a warning if the estimate exceeds the machines' memory. It is no error."""
    room = (smallest_gpu_memory(nodes) or 0) * placement.gpus
    if room and (need := memory(testbed, placement).gpu) > room:
        sizes = f"{format_bytes(need)} on a GPU, and a rank has {format_bytes(room)}"
        return f"{testbed.label} may need {sizes}; try `auto: true`"
    main = _short_of_main_memory(testbed, placement, nodes)
    return main and f"{testbed.label} {main}"


def _short_of_main_memory(testbed: SweepTestbed, placement: Placement, nodes: Nodes) -> str | None:
    """Describe the shortage of main memory on the worst node that a trial may get."""
    if testbed.manifest.n_params < LARGE_MODEL:
        return None
    per_rank, ranks = memory(testbed, placement).main, placement.layout.ranks
    most = min(ranks, max_ranks_per_node(nodes, placement.gpus))
    for node in nodes:
        if node.memory and node.max_ranks(placement.gpus) >= most and most * per_rank > node.memory:
            need, has = format_bytes(most * per_rank), format_bytes(node.memory)
            return f"may need {need} of main memory on one node, which has {has}"
    return None


def concurrent_trials(testbed: SweepTestbed, placement: Placement, nodes: Nodes) -> int:
    """Return how many of a testbed's trials fit the cores, GPUs and main memory at once."""
    large = testbed.manifest.n_params >= LARGE_MODEL
    per_rank, room = memory(testbed, placement).main if large else 0, 0
    for node in nodes:
        by_memory = int(node.memory / per_rank) if node.memory and per_rank else node.cpus
        room += node.count * int(min(node.max_ranks(placement.gpus), by_memory))
    return max(1, room // placement.layout.ranks)


def with_idle_cores(
    testbed: SweepTestbed, placement: Placement, machine: Node, trials: int
) -> Placement:
    """Divide one machine's cores among the ranks that run when `trials` trials wait for it."""
    if "OMP_NUM_THREADS" in os.environ or testbed.manifest.n_params < LARGE_MODEL:
        return placement
    running = min(trials, concurrent_trials(testbed, placement, [machine])) * placement.layout.ranks
    return replace(placement, threads=max(1, int(machine.cpus // running)))


def smallest_gpu_memory(nodes: Nodes) -> float | None:
    """Return the memory of the smallest GPU, since a trial may land on any of them."""
    sizes = [node.gpu_memory for node in nodes if node.gpus]
    return min(filter(None, sizes)) if sizes and all(sizes) else None


def _options(
    given: ParallelConfig, auto: Sequence[str], gpus: float, on_one_node: int, most: int
) -> Iterator[Placement]:
    """Yield placements from the fastest. Offloading comes before a second node."""
    counts = sorted({on_one_node, most, *(1 << n for n in range(most.bit_length()))})
    near, far = [n for n in counts if n <= on_one_node], [n for n in counts if n > on_one_node]
    for group in (near, far):
        for offload, ranks, zero, recompute in itertools.product((0, 1), group, (0, 2, 3), (0, 1)):
            keys = {"ranks": ranks, "zero": zero, "offload": offload}
            keys["activation_checkpointing"] = recompute
            chosen = given.model_dump() | {k: v for k, v in keys.items() if k in auto}
            if chosen["zero"] or not chosen["offload"]:
                yield Placement(ParallelConfig(**chosen), gpus)
