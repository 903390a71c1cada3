"""A blind localizer that compares the forget and retain people's gradients."""

from collections.abc import Sequence
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from lacuna.answers import predict
from lacuna.encoding import Row
from lacuna.loss import nll
from lacuna.masks import Mask, Mlp, find_mlps
from lacuna.method import Job, Localizer

_TINY = 1e-30


class FisherRatio(Localizer):
    """The MLP neurons with the most Fisher information on forget rows relative to retain rows."""

    share: Annotated[float, Field(gt=0, le=1)] = 0.3
    """The share of all MLP neurons to choose."""

    def locate(self, job: Job) -> Mask:
        mlps = find_mlps(job.model)
        ratio = _fisher(job, job.forget, mlps) / _fisher(job, job.retain, mlps).clamp(min=_TINY)
        best = ratio.argsort(descending=True, stable=True)[: max(1, round(self.share * len(ratio)))]
        chosen = torch.zeros_like(ratio, dtype=torch.bool).index_fill(0, best, True)
        return {
            name: inside
            for mlp, neurons in zip(mlps, chosen.split([mlp.width for mlp in mlps]), strict=True)
            for name, inside in mlp.mask(neurons).items()
        }


def _fisher(job: Job, rows: Sequence[Row], mlps: list[Mlp]) -> Tensor:
    """Per neuron, the mean over people of the squared gradient.

    Each person's gradient is first scaled to unit norm in each tensor. A memorised fact's gradient
    is close to zero, so the few worst-learnt people would otherwise decide alone.
    """
    matrices = [(index, *item) for index, mlp in enumerate(mlps) for item in mlp.axes.items()]
    weights = [job.model.get_parameter(name) for _, name, _ in matrices]
    totals = [torch.zeros(mlp.width, device=job.model.device) for mlp in mlps]
    people = sorted({row.person for row in rows})
    for person in people:
        examples = job.encode(row for row in rows if row.person == person)
        gradients = torch.autograd.grad(nll(predict(job.model, examples)), weights)
        for (index, _, axis), gradient in zip(matrices, gradients, strict=True):
            squares = gradient.float().square().sum(1 - axis)
            totals[index] += squares / squares.sum().clamp(min=_TINY)
    return torch.cat(totals) / len(people)
