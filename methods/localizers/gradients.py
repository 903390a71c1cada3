"""Blind localizers that read gradients."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import attrgetter

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from lacuna import Answers, Job
from lacuna.api.conventions import select_retain_rows
from lacuna.api.presets import WithPresets
from lacuna.common.iterables import batched, group_by
from lacuna.common.settings import PositiveFraction
from lacuna.methods.localizers.ranking import By, Part, Ranking
from lacuna.modeling.answers import predict
from lacuna.modeling.encoding import Row
from lacuna.training.loss import nll

AT_ONCE = 1 << 28
"""The most weights whose gradients are held together. A larger model takes several rounds."""
_ROWS_IN_A_PASS = 32
_TINY = 1e-30

Measure = Callable[[Part, dict[str, Tensor]], Tensor]
"""Maps the gradients of a part's matrices to a value for each of its units."""


def _gradients(job: Job, rows: Sequence[Row], names: Sequence[str]) -> dict[str, Tensor]:
    """Return the gradients of the rows' mean NLL per token."""
    examples, weights = job.encode(rows), [job.model.get_parameter(name) for name in names]
    sums = [torch.zeros_like(weight, dtype=torch.float32) for weight in weights]
    for batch in batched(examples, _ROWS_IN_A_PASS):
        loss = nll(Answers(batch, predict(job.model, batch).logits, examples))
        for total, gradient in zip(sums, torch.autograd.grad(loss, weights), strict=True):
            total += gradient
    return dict(zip(names, sums, strict=True))


def _means(
    job: Job, sets: Sequence[Sequence[Row]], parts: Sequence[Part], *measures: Measure
) -> list[list[Tensor]]:
    """Return each measure's mean over sets of rows for each part, from one gradient per set."""
    totals = [[torch.zeros(p.shape, device=job.model.device) for p in parts] for _ in measures]
    for rows in sets:
        gradients = _gradients(job, rows, [name for part in parts for name in part.names])
        for measure, sums in zip(measures, totals, strict=True):
            for total, part in zip(sums, parts, strict=True):
                total += measure(part, {name: gradients[name] for name in part.names})
    return [[total / len(sets) for total in sums] for sums in totals]


def _sets(rows: Sequence[Row], *fields: str) -> list[list[Row]]:
    return list(group_by(sorted(rows, key=attrgetter(*fields)), attrgetter(*fields)).values())


def _sum(values: Iterator[Tensor]) -> Tensor:
    return torch.stack(list(values)).sum(0)


def _attribution(job: Job, part: Part, gradients: dict[str, Tensor]) -> Tensor:
    """Estimate to first order how far the NLL would rise without each unit."""
    weight = job.model.get_parameter
    return -_sum(part.fold(name, weight(name).detach() * g) for name, g in gradients.items())


class _FromGradients(Ranking):
    @abstractmethod
    def score_parts(self, job: Job, parts: Sequence[Part]) -> list[Tensor]:
        """Return the scores of parts whose gradients fit in memory together."""

    def scores(self, job: Job, parts: Sequence[Part]) -> Iterator[Tensor]:
        waiting: list[Part] = []
        size = 0
        for part in parts:
            weights = sum(job.model.get_parameter(name).numel() for name in part.names)
            if waiting and size + weights > AT_ONCE:
                yield from self.score_parts(job, waiting)
                waiting, size = [], 0
            waiting.append(part)
            size += weights
        yield from self.score_parts(job, waiting)


class Saliency(_FromGradients):
    """The units with the largest gradient on the forget rows."""

    version = 1

    def score_parts(self, job: Job, parts: Sequence[Part]) -> list[Tensor]:
        def size(part: Part, gradients: dict[str, Tensor]) -> Tensor:
            squares = (part.fold(name, g.double().square()) for name, g in gradients.items())
            return _sum(squares).sqrt()

        return _means(job, [job.forget], parts, size)[0]


class WeightGradient(_FromGradients):
    """The units whose removal would raise the forget rows' NLL most, by weight x gradient."""

    version = 1

    def score_parts(self, job: Job, parts: Sequence[Part]) -> list[Tensor]:
        return _means(job, [job.forget], parts, partial(_attribution, job))[0]


class WAGLE(_FromGradients, WithPresets):
    """The units with the largest weight attribution for unlearning (arXiv 2410.17509)."""

    version = 1
    needs_retain = True
    presets = {"paper": {"share": 0.95, "mu": 1e-6}, "wmdp": {"share": 0.6, "mu": 1e-6}}
    space = {"share": [0.2, 0.6, 0.95], "mu": [1e-6, 1e-3, 1]}

    share: PositiveFraction = 0.6
    by: By = "element"
    mu: PositiveFloat = 1e-6
    """Stands for the retain loss's curvature. The higher it is, the less that loss counts."""

    def score_parts(self, job: Job, parts: Sequence[Part]) -> list[Tensor]:
        names = [name for part in parts for name in part.names]
        forget, retain = (_gradients(job, rows, names) for rows in (job.forget, job.retain))

        def score(name: str) -> Tensor:
            weight = job.model.get_parameter(name).detach()
            return ((weight - retain[name] / self.mu) * forget[name]).abs()

        return [_sum(part.fold(name, score(name)) for name in part.names) for part in parts]


def _fisher(part: Part, gradients: dict[str, Tensor]) -> Tensor:
    # A memorised fact's gradient is close to zero. Unless each person's is scaled to unit norm,
    # the few worst-learnt people decide alone.
    squares = (part.fold(name, g.square()) for name, g in gradients.items())
    return _sum(square / square.sum().clamp(min=_TINY) for square in squares)


def _fisher_ratios(
    job: Job, parts: Sequence[Part], forget: Sequence[Tensor], retain: Sequence[Row]
) -> list[Tensor]:
    """Divide the forget rows' Fisher information by that of the rows `retain`."""
    [below] = _means(job, _sets(retain, "person"), parts, _fisher)
    return [f / r.clamp(min=_TINY) for f, r in zip(forget, below, strict=True)]


def _same_field_retain(job: Job) -> Sequence[Row]:
    return select_retain_rows(job, "same_field") or job.retain


class FisherRatio(_FromGradients):
    """The units with the most Fisher information on forget rows relative to retain rows."""

    version = 1
    needs_retain = True

    same_field: bool = True
    """Compare with the retain rows of the forgotten field alone, where there are any."""

    def score_parts(self, job: Job, parts: Sequence[Part]) -> list[Tensor]:
        [forget] = _means(job, _sets(job.forget, "person"), parts, _fisher)
        retain = _same_field_retain(job) if self.same_field else job.retain
        return _fisher_ratios(job, parts, forget, retain)


class Contrast(_FromGradients):
    """The large units that support the forget facts and not the retain facts."""

    version = 1
    needs_retain = True

    share: PositiveFraction = 0.4
    magnitude: NonNegativeFloat = 1.0
    """The weight of a unit's squared norm in its score."""
    fisher: NonNegativeFloat = 0.5
    """The weight of a unit's log Fisher ratio in its score."""

    def score_parts(self, job: Job, parts: Sequence[Part]) -> list[Tensor]:
        def support(part: Part, gradients: dict[str, Tensor]) -> Tensor:
            values = _attribution(job, part, gradients).double()
            return values / values.norm().clamp(min=_TINY)

        def size(part: Part) -> Tensor:
            weights = {name: job.model.get_parameter(name).detach().float() for name in part.names}
            return _sum(part.fold(name, weight.square()) for name, weight in weights.items())

        forget, fisher = _means(job, _sets(job.forget, "person"), parts, support, _fisher)
        [retain] = _means(job, _sets(job.retain, "person", "field"), parts, support)
        ratios = _fisher_ratios(job, parts, fisher, _same_field_retain(job))
        return [
            _standardise(f)
            - _standardise(r)
            + self.magnitude * _standardise(size(part))
            + self.fisher * _standardise(ratio.clamp(_TINY, 1 / _TINY).log())
            for f, r, ratio, part in zip(forget, retain, ratios, parts, strict=True)
        ]


def _standardise(values: Tensor) -> Tensor:
    return (values - values.mean()) / values.std().clamp(min=_TINY)
