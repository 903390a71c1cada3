"""The AUC with a whole MLP neuron as the unit."""

from collections.abc import Iterable

import torch
from torch import Tensor

from lacuna.auc import streamed_auc
from scorers.localization.slabs import FORGET, Piece, Slab


def neuron_auc(slabs: Iterable[Slab]) -> float | None:
    """Of the root mean square change of each neuron. None unless the mask holds whole neurons."""
    layers: dict[int | None, list[tuple[Tensor, Tensor, int]]] = {}
    for slab in slabs:
        if slab.group[1] == "mlp":
            if not (neurons := _neurons(slab, 0) or _neurons(slab, 1)):
                return None
            layers.setdefault(slab.group[0], []).append(neurons)
    pairs = []
    for matrices in layers.values():
        labels, energies, weights = zip(*matrices, strict=True)
        if not all(torch.equal(each, labels[0]) for each in labels):
            return None
        pairs.append((torch.stack(energies).sum(0) / sum(weights), labels[0]))
    return streamed_auc(lambda: pairs)


def _neurons(slab: Slab, axis: int) -> tuple[Tensor, Tensor, int] | None:
    """Each neuron's label, energy and number of weights, if the neurons run along `axis`."""
    line = torch.arange(0, slab.size, slab.columns) if axis == 0 else torch.arange(slab.columns)
    labels = slab.inside(FORGET, line)
    for chunk in slab.chunks():
        inside = slab.inside(FORGET, chunk).view(-1, slab.columns)
        if not torch.equal(inside, (inside[:, :1] if axis == 0 else labels).expand_as(inside)):
            return None

    def energy(chunk: slice) -> Tensor:
        return Piece(slab, chunk).d.square_().view(-1, slab.columns).sum(1 - axis)

    parts = list(slab.crew.map(energy, slab.chunks()))
    energies = torch.cat(parts) if axis == 0 else torch.stack(parts).sum(0)
    return labels, energies, slab.size // len(labels)
