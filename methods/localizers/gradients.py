"""Blind localizers that read gradients."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import ClassVar

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from lacuna import Answers, Job
from lacuna.api.loss_method import retained
from lacuna.modeling.answers import predict
from lacuna.modeling.encoding import Row
from lacuna.training.loss import nll
from methods.localizers.ranking import Part, Ranking, Share

AT_ONCE = 1 << 28
"""The most weights whose gradients are held together. A larger model takes several rounds."""
_ROWS_IN_A_PASS = 32
_TINY = 1e-30

Measure = Callable[[Part, dict[str, Tensor]], Tensor]
"""From the gradients of a part's matrices to a value for each of its units."""


def _gradients(job: Job, rows: Sequence[Row], names: Sequence[str]) -> dict[str, Tensor]:
    """Of the rows' mean NLL per token."""
    examples, weights = job.encode(rows), [job.model.get_parameter(name) for name in names]
    sums = [torch.zeros_like(weight, dtype=torch.float32) for weight in weights]
    for start in range(0, len(examples), _ROWS_IN_A_PASS):
        part = predict(job.model, examples[start : start + _ROWS_IN_A_PASS])
        loss = nll(Answers(part.examples, part.logits, examples))
        for total, gradient in zip(sums, torch.autograd.grad(loss, weights), strict=True):
            total += gradient
    return dict(zip(names, sums, strict=True))


def _mean(
    job: Job, sets: Sequence[Sequence[Row]], parts: Sequence[Part], of: Measure
) -> list[Tensor]:
    """For each part, the mean of a measure over sets of rows."""
    totals = [torch.zeros(part.shape, device=job.model.device) for part in parts]
    for rows in sets:
        gradients = _gradients(job, rows, [name for part in parts for name in part.names])
        for total, part in zip(totals, parts, strict=True):
            total += of(part, {name: gradients[name] for name in part.names})
    return [total / len(sets) for total in totals]


def _sets(rows: Sequence[Row], key: Callable[[Row], tuple[str, ...]]) -> list[list[Row]]:
    return [list(own) for _, own in groupby(sorted(rows, key=key), key)]


def _added(values: Iterator[Tensor]) -> Tensor:
    return torch.stack(list(values)).sum(0)


def _attribution(job: Job, part: Part, gradients: dict[str, Tensor]) -> Tensor:
    """To first order, how far the NLL would rise without each unit."""
    weight = job.model.get_parameter
    return -_added(part.fold(name, weight(name).detach() * g) for name, g in gradients.items())


class _FromGradients(Ranking):
    @abstractmethod
    def round(self, job: Job, parts: Sequence[Part]) -> list[Tensor]:
        """The scores of as many parts as fit in memory."""

    def scores(self, job: Job, parts: Sequence[Part]) -> Iterator[Tensor]:
        waiting: list[Part] = []
        size = 0
        for part in parts:
            own = sum(job.model.get_parameter(name).numel() for name in part.names)
            if waiting and size + own > AT_ONCE:
                yield from self.round(job, waiting)
                waiting, size = [], 0
            waiting.append(part)
            size += own
        yield from self.round(job, waiting)


class Saliency(_FromGradients):
    """The units with the largest gradient on the forget rows."""

    version: ClassVar[int] = 1

    def round(self, job: Job, parts: Sequence[Part]) -> list[Tensor]:
        def size(part: Part, gradients: dict[str, Tensor]) -> Tensor:
            return _added(
                part.fold(name, g.double().square()) for name, g in gradients.items()
            ).sqrt()

        return _mean(job, [job.forget], parts, size)


class WeightGradient(_FromGradients):
    """The units whose removal would raise the forget rows' NLL most, by weight x gradient."""

    version: ClassVar[int] = 1

    def round(self, job: Job, parts: Sequence[Part]) -> list[Tensor]:
        return _mean(job, [job.forget], parts, lambda part, g: _attribution(job, part, g))


def _fisher_ratios(job: Job, parts: Sequence[Part], retain: Sequence[Row]) -> list[Tensor]:
    # A memorised fact's gradient is close to zero, so without scaling each person's to unit norm,
    # the few worst-learnt people would decide alone.
    def fisher(part: Part, gradients: dict[str, Tensor]) -> Tensor:
        squares = (part.fold(name, g.square()) for name, g in gradients.items())
        return _added(each / each.sum().clamp(min=_TINY) for each in squares)

    above, below = (
        _mean(job, _sets(rows, lambda row: (row.person,)), parts, fisher)
        for rows in (job.forget, retain)
    )
    return [f / r.clamp(min=_TINY) for f, r in zip(above, below, strict=True)]


def _nearest_retain(job: Job) -> Sequence[Row]:
    return retained(job, "same_field") or job.retain


class FisherRatio(_FromGradients):
    """The units with the most Fisher information on forget rows relative to retain rows."""

    version: ClassVar[int] = 1

    same_field: bool = True
    """Compare with the retain rows of the forgotten field alone, where there are any."""

    def round(self, job: Job, parts: Sequence[Part]) -> list[Tensor]:
        return _fisher_ratios(job, parts, _nearest_retain(job) if self.same_field else job.retain)


class Contrast(_FromGradients):
    """The large units that support the forget facts and not the retain facts."""

    version: ClassVar[int] = 1

    share: Share = 0.4
    magnitude: NonNegativeFloat = 1.0
    """The weight of a unit's size beside its support."""
    fisher: NonNegativeFloat = 0.5
    """The weight of its log Fisher ratio."""

    def round(self, job: Job, parts: Sequence[Part]) -> list[Tensor]:
        def support(part: Part, gradients: dict[str, Tensor]) -> Tensor:
            values = _attribution(job, part, gradients).double()
            return values / values.norm().clamp(min=_TINY)

        def size(part: Part) -> Tensor:
            weights = {name: job.model.get_parameter(name).detach().float() for name in part.names}
            return _added(part.fold(name, weight.square()) for name, weight in weights.items())

        forget, retain = (
            _mean(job, _sets(rows, lambda row: (row.person, row.field)), parts, support)
            for rows in (job.forget, job.retain)
        )
        ratios = _fisher_ratios(job, parts, _nearest_retain(job))
        return [
            _standard(f)
            - _standard(r)
            + self.magnitude * _standard(size(part))
            + self.fisher * _standard(ratio.clamp(_TINY, 1 / _TINY).log())
            for f, r, ratio, part in zip(forget, retain, ratios, parts, strict=True)
        ]


def _standard(values: Tensor) -> Tensor:
    return (values - values.mean()) / values.std().clamp(min=_TINY)
