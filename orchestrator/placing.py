"""Settling each testbed's layout for the machines at hand."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from lacuna.errors import InputError
from lacuna.ranks import Layout
from orchestrator.beds import Bed
from orchestrator.estimates import memory
from orchestrator.hardware import Node, Placement, seats, size

_HEADROOM = 0.9
_FRACTIONS = (0.125, 0.25, 0.5, 1)


def place(bed: Bed, nodes: Sequence[Node], source: str, where: str) -> Placement:
    """Fill in what is `auto`, and refuse what these machines, called `where`, can never hold."""
    use, at = bed.use, f"{source}: {bed.key}"
    gpus = float(any(node.gpus for node in nodes)) if use.gpus is None else use.gpus
    room, ranks = seats(nodes, gpus), use.layout.ranks
    if gpus and not any(node.gpus for node in nodes):
        raise InputError(f"{at}.gpus: {where} has no GPU")
    if ranks > room:
        each = "a CPU and a GPU" if gpus else "a CPU"
        raise InputError(f"{at}.ranks: {ranks} ranks need {each} each, but {where} can hold {room}")
    if not use.auto or not gpus:
        return Placement(use.layout, gpus)
    if (card := smallest_card(nodes)) is None:
        raise InputError(f"{at}: auto needs the cards' memory; give each GPU node type a CARD_GB")
    most = 1 if gpus < 1 else room
    options = list(_options(bed, gpus, min(most, max(n.seats(gpus) for n in nodes)), most))
    for option in options:
        if (need := memory(bed, option).card) <= _HEADROOM * card * gpus:
            if "gpus" in use.auto and option.layout.ranks == 1:
                return replace(
                    option, gpus=next(f for f in _FRACTIONS if need <= _HEADROOM * card * f)
                )
            return option
    least = min(options, key=lambda option: memory(bed, option).card)
    raise InputError(
        f"{at}: auto: nothing fits a card of {size(card)}; "
        f"even {least} needs about {size(memory(bed, least).card)}"
    )


def too_large(bed: Bed, placement: Placement, nodes: Sequence[Node]) -> str | None:
    """Only a warning, since it rests on an estimate."""
    card = smallest_card(nodes)
    if card and placement.gpus and (need := memory(bed, placement).card) > card * placement.gpus:
        return (
            f"{bed.label} may need {size(need)} on a card, and a rank has "
            f"{size(card * placement.gpus)}; try `auto: true`"
        )
    return None


def smallest_card(nodes: Sequence[Node]) -> float | None:
    """A trial may land on any of them."""
    cards = [node.card for node in nodes if node.gpus]
    return min(filter(None, cards)) if cards and all(cards) else None


def _options(bed: Bed, gpus: float, on_one_node: int, most: int) -> Iterator[Placement]:
    """From the fastest: offload only if one node is too small, and several nodes only then."""
    use = bed.use
    counts = sorted({on_one_node, most, *(1 << n for n in range(most.bit_length()))})
    near, far = [n for n in counts if n <= on_one_node], [n for n in counts if n > on_one_node]
    for group in (near, far):
        for offload, ranks, zero, again in itertools.product((0, 1), group, (0, 2, 3), (0, 1)):
            keys = {"ranks": ranks, "zero": zero, "offload": offload}
            keys["activation_checkpointing"] = again
            chosen = use.layout.model_dump() | {k: v for k, v in keys.items() if k in use.auto}
            if chosen["zero"] or not chosen["offload"]:
                yield Placement(Layout(**chosen), gpus)
