"""The AUC with a whole MLP neuron as the unit."""

from collections.abc import Iterable, Iterator, Sequence

import torch
from torch import Tensor

from lacuna.distributed.ranks import map_sharded
from lacuna.evaluation.auc import streamed_auc
from scorers.localization.inputs import group_of
from scorers.localization.tensor_view import FORGET, TensorChunk, TensorView

_Neurons = tuple[Tensor, Tensor, int]
"""In one matrix, each neuron's label and energy, and the number of weights that each has."""


def neuron_auc(names: Sequence[str], own: Iterable[TensorView]) -> float | None:
    """Of the root mean square change of each neuron. None unless the mask holds whole neurons.

    `own` is this rank's share of the tensors `names`.
    """

    def of_slab(view: TensorView) -> _Neurons | None:
        return (_neurons(view, 0) or _neurons(view, 1)) if view.group[1] == "mlp" else None

    layers: dict[int | None, list[_Neurons]] = {}
    for name, neurons in zip(
        names, map_sharded(names, lambda _: [*map(of_slab, own)]), strict=True
    ):
        layer, component = group_of(name)
        if component == "mlp":
            if not neurons:
                return None
            layers.setdefault(layer, []).append(neurons)
    pairs = []
    for matrices in layers.values():
        labels, energies, weights = zip(*_unfused(matrices), strict=True)
        if not all(torch.equal(each, labels[0]) for each in labels):
            return None
        pairs.append((torch.stack(energies).sum(0) / sum(weights), labels[0]))
    return streamed_auc(lambda: pairs)


def _unfused(matrices: Sequence[_Neurons]) -> Iterator[_Neurons]:
    """A fused gate and up projection runs over the neurons twice, and counts as two matrices."""
    width = min(len(labels) for labels, _, _ in matrices)
    for labels, energies, weights in matrices:
        for own in zip(labels.split(width), energies.split(width), strict=True):
            yield *own, weights


def _neurons(view: TensorView, axis: int) -> _Neurons | None:
    """The matrix's neurons, if they run along `axis`."""
    line = torch.arange(0, view.size, view.columns) if axis == 0 else torch.arange(view.columns)
    labels = view.inside(FORGET, line)
    for chunk in view.chunks():
        inside = view.inside(FORGET, chunk).view(-1, view.columns)
        if not torch.equal(inside, (inside[:, :1] if axis == 0 else labels).expand_as(inside)):
            return None

    def energy(chunk: slice) -> Tensor:
        return TensorChunk(view, chunk).d.square_().view(-1, view.columns).sum(1 - axis)

    parts = list(view.pool.map(energy, view.chunks()))
    energies = torch.cat(parts) if axis == 0 else torch.stack(parts).sum(0)
    return labels.cpu(), energies.cpu(), view.size // len(labels)
