"""The ROC-AUC with a whole MLP neuron as the unit."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import torch
from torch import Tensor

from lacuna.distributed.ranks import map_sharded
from lacuna.evaluation.auc import streamed_auc
from lacuna.scorers.localization.inputs import group_of
from lacuna.scorers.localization.tensor_view import FORGET, TensorChunk, TensorView

_Neurons = tuple[Tensor, Tensor, int]
"""One matrix's label and energy for each neuron, and its number of weights per neuron."""


def neuron_auc(
    names: Sequence[str], views: Callable[[Sequence[str]], Iterable[TensorView]]
) -> float | None:
    """Return the AUC of each neuron's RMS change, or None unless the mask is by neuron."""

    def of_view(view: TensorView) -> _Neurons | None:
        return (_neurons(view, 0) or _neurons(view, 1)) if view.group[1] == "mlp" else None

    layers: dict[int | None, list[_Neurons]] = {}
    results = map_sharded(names, lambda local: [*map(of_view, views(local))])
    for name, neurons in zip(names, results, strict=True):
        layer, component = group_of(name)
        if component == "mlp":
            if not neurons:
                return None
            layers.setdefault(layer, []).append(neurons)
    pairs = []
    for matrices in layers.values():
        labels, energies, weights = zip(*_unfused(matrices), strict=True)
        if not all(torch.equal(part, labels[0]) for part in labels):
            return None
        pairs.append((torch.stack(energies).sum(0) / sum(weights), labels[0]))
    return streamed_auc(lambda: pairs)


def _unfused(matrices: Sequence[_Neurons]) -> Iterator[_Neurons]:
    """Split a fused gate and up projection, which runs over the neurons twice, in two."""
    width = min(len(labels) for labels, _, _ in matrices)
    for labels, energies, weights in matrices:
        for half in zip(labels.split(width), energies.split(width), strict=True):
            yield *half, weights


def _neurons(view: TensorView, axis: int) -> _Neurons | None:
    """Return the matrix's neurons, if the mask is constant along the other axis."""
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
