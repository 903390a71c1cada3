"""Settling each testbed's layout for the machines at hand."""

import itertools
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import get_args

from lacuna.common.errors import InputError
from lacuna.distributed.ranks import ParallelConfig
from orchestrator.config.sweep_file import Automatic
from orchestrator.planning.estimates import memory
from orchestrator.planning.hardware import Node, Placement, max_ranks, max_ranks_per_node, size
from orchestrator.planning.sweep_testbed import SweepTestbed

_HEADROOM = 0.9
_FRACTIONS = (0.125, 0.25, 0.5, 1)
_LARGE = 20_000_000
"""A model with fewer weights fits any machine's main memory, and gains little from threads."""


def place(bed: SweepTestbed, nodes: Sequence[Node], source: str, where: str) -> Placement:
    """Fill in what is `auto`, and refuse what these machines, called `where`, can never hold."""
    placement = _choose(bed, nodes, f"{source}: {bed.key}", where)
    return replace(
        placement, one_node=placement.layout.ranks <= max_ranks_per_node(nodes, placement.gpus)
    )


def _choose(bed: SweepTestbed, nodes: Sequence[Node], at: str, where: str) -> Placement:
    use = bed.use
    gpus = float(any(node.gpus for node in nodes)) if use.gpus is None else use.gpus
    room, ranks = max_ranks(nodes, gpus), use.layout.ranks
    if gpus and not any(node.gpus for node in nodes):
        raise InputError(f"{at}.gpus: {where} has no GPU")
    if ranks > room:
        each = "a CPU and a GPU" if gpus else "a CPU"
        raise InputError(f"{at}.ranks: {ranks} ranks need {each} each, but {where} can hold {room}")
    given, gpu_memory, auto = Placement(use.layout, gpus), smallest_gpu_memory(nodes), use.auto
    if not gpus:
        return given
    if not auto and gpu_memory and not use.model_fields_set & set(get_args(Automatic)):
        # The file says nothing of a layout, so any will do, and the default one comes first.
        auto = tuple(key for key in get_args(Automatic) if key != "gpus")
    if not auto:
        return given
    if gpu_memory is None:
        raise InputError(f"{at}: auto needs the cards' memory; give each GPU node type a CARD_GB")
    most = 1 if gpus < 1 else room
    on_one_node = min(most, max_ranks_per_node(nodes, gpus))
    options = list(_options(use.layout, auto, gpus, on_one_node, most))
    for option in options:
        need = memory(bed, option).gpu_memory
        if need <= _HEADROOM * gpu_memory * gpus and not _short_of_main_memory(bed, option, nodes):
            if "gpus" in auto and option.layout.ranks == 1:
                share = next(f for f in _FRACTIONS if need <= _HEADROOM * gpu_memory * f)
                return replace(option, gpus=share)
            return option
    if not use.auto:
        return given
    least = min(options, key=lambda option: memory(bed, option).gpu_memory)
    need, main = memory(bed, least).gpu_memory, _short_of_main_memory(bed, least, nodes)
    if main and need <= _HEADROOM * gpu_memory * gpus:
        raise InputError(f"{at}: auto: what fits a card of {size(gpu_memory)} {main}")
    raise InputError(
        f"{at}: auto: nothing fits a card of {size(gpu_memory)}; "
        f"even {least} needs about {size(need)}"
    )


def too_large(bed: SweepTestbed, placement: Placement, nodes: Sequence[Node]) -> str | None:
    """Only a warning, since it rests on an estimate."""
    gpu_memory = smallest_gpu_memory(nodes)
    if (
        gpu_memory
        and placement.gpus
        and (need := memory(bed, placement).gpu_memory) > gpu_memory * placement.gpus
    ):
        return (
            f"{bed.label} may need {size(need)} on a card, and a rank has "
            f"{size(gpu_memory * placement.gpus)}; try `auto: true`"
        )
    main = _short_of_main_memory(bed, placement, nodes)
    return main and f"{bed.label} {main}"


def _short_of_main_memory(
    bed: SweepTestbed, placement: Placement, nodes: Sequence[Node]
) -> str | None:
    """What one trial's ranks lack on the worst node that they may land on."""
    if bed.testbed.manifest.n_params < _LARGE:
        return None
    each, ranks = memory(bed, placement).main, placement.layout.ranks
    most = min(ranks, max_ranks_per_node(nodes, placement.gpus))
    for node in nodes:
        if node.memory and node.max_ranks(placement.gpus) >= most and most * each > node.memory:
            need, has = size(most * each), size(node.memory)
            return f"may need {need} of main memory on one node, which has {has}"
    return None


def at_once(bed: SweepTestbed, placement: Placement, nodes: Sequence[Node]) -> int:
    """How many of a testbed's trials the machines' cores, cards and main memory hold."""
    large = bed.testbed.manifest.n_params >= _LARGE
    each, room = memory(bed, placement).main if large else 0, 0
    for node in nodes:
        by_memory = int(node.memory / each) if node.memory and each else node.cpus
        room += node.count * int(min(node.max_ranks(placement.gpus), by_memory))
    return max(1, room // placement.layout.ranks)


def with_idle_cores(
    bed: SweepTestbed, placement: Placement, machine: Node, trials: int
) -> Placement:
    """Divide one machine's cores among the ranks that run when `trials` trials wait for it."""
    if "OMP_NUM_THREADS" in os.environ or bed.testbed.manifest.n_params < _LARGE:
        return placement
    running = min(trials, at_once(bed, placement, [machine])) * placement.layout.ranks
    return replace(placement, threads=max(1, int(machine.cpus // running)))


def smallest_gpu_memory(nodes: Sequence[Node]) -> float | None:
    """A trial may land on any of them."""
    cards = [node.gpu_memory for node in nodes if node.gpus]
    return min(filter(None, cards)) if cards and all(cards) else None


def _options(
    given: ParallelConfig, auto: Sequence[str], gpus: float, on_one_node: int, most: int
) -> Iterator[Placement]:
    """From the fastest: offload only if one node is too small, and several nodes only then."""
    counts = sorted({on_one_node, most, *(1 << n for n in range(most.bit_length()))})
    near, far = [n for n in counts if n <= on_one_node], [n for n in counts if n > on_one_node]
    for group in (near, far):
        for offload, ranks, zero, again in itertools.product((0, 1), group, (0, 2, 3), (0, 1)):
            keys = {"ranks": ranks, "zero": zero, "offload": offload}
            keys["activation_checkpointing"] = again
            chosen = given.model_dump() | {k: v for k, v in keys.items() if k in auto}
            if chosen["zero"] or not chosen["offload"]:
                yield Placement(ParallelConfig(**chosen), gpus)
