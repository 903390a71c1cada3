"""Knowledge conflict (RWKU+, arXiv 2605.27083): whether a method's samples oppose each other."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from random import Random
from typing import Annotated

import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor

from lacuna import Exam, Job, LossMethod, Recipe, Score, Scorer, Term
from lacuna.common.errors import Diverged
from lacuna.common.metrics import MetricValues, ratio
from lacuna.distributed import ranks
from lacuna.modeling import copies
from lacuna.modeling.encoding import Example
from lacuna.modeling.masks import Mask, intersect, whole
from lacuna.modeling.types import CausalLM
from lacuna.scorers.common.sketch import CountSketch
from lacuna.training.lora import add_adapters
from lacuna.training.loss import split_batches
from lacuna.training.recipe import Lora

_PAIRS = ("", "_same_fact", "_other_fact")
_BINS = 40


class GradientConflict(Scorer):
    """Cosines between the per-sample gradients of the method's forget loss, after a warm-up."""

    version = 2
    used_if = {"lr": lambda scorer: scorer.warmup}
    reads_localizer = True
    metrics = {
        **{f"gradient_cosine{pairs}": "higher" for pairs in _PAIRS},
        **{f"gradient_negative{pairs}": "lower" for pairs in _PAIRS},
        **{f"n_gradient_pairs{pairs}": None for pairs in _PAIRS},
    }

    warmup: NonNegativeInt = 5
    """The number of steps of the method's own loss, from the untouched model."""
    lr: PositiveFloat | None = None
    """The learning rate of the warm-up. The default is the method's."""
    lora: PositiveInt | None = 8
    """The adapters' rank, or null for the full weights."""
    samples: Annotated[int, Field(ge=2)] = 128
    """The number of rows whose gradients are compared."""
    dimensions: Annotated[int, Field(ge=16)] = 16384
    """The size of the random projection."""

    def score(self, exam: Exam) -> Score:
        if not exam.final:
            return Score({})
        if not exam.fresh:
            return self._null("needs the method, which only a trial has")
        method, job = exam.fresh()
        if not isinstance(method, LossMethod):
            return self._null("the method has no forget loss")
        try:
            located = exam.located.mask if exam.located else None
            model, term, where = self.warmed_up(method, job, located)
        except Diverged as error:
            return self._null(f"the warm-up diverged: {error}")

        count = min(self.samples, len(term.examples))
        examples = Random(exam.seed).sample(list(term.examples), count)
        weights = [model.get_parameter(name) for name in where]
        sketch = CountSketch(weights, self.dimensions, exam.seed)

        def direction(gradient: list[Tensor]) -> Tensor | None:
            norms = [torch.linalg.vector_norm(tensor, dtype=torch.float64) for tensor in gradient]
            norm = torch.stack(norms).norm().item()
            return (
                sketch([tensor / norm for tensor in gradient]).cpu()
                if 0 < norm < math.inf
                else None
            )

        directions = ranks.map_sharded(
            examples, lambda local: list(map(direction, gradients(model, term, local, where)))
        )
        pairs = zip(job.forget, job.encode(job.forget), strict=True)
        owners = {example.prompt: row.person for row, example in pairs}
        units, facts = [], []
        for example, unit in zip(examples, directions, strict=True):
            if unit is not None:
                units.append(unit)
                facts.append(owners.get(example.prompt, example.prompt))
        if len(units) < 2:
            return self._null("fewer than two samples have a gradient")
        return _summary(torch.stack(units), facts)

    def _null(self, reason: str) -> Score:
        return Score({}, reasons=dict.fromkeys(self.metrics, reason))

    def warmed_up(
        self, method: LossMethod, job: Job, located: Mask | None
    ) -> tuple[CausalLM, Term, Mask]:
        """Return a warmed-up copy of the model, the forget term, and the weights that count."""
        loss, where = method.loss(job), intersect(method.where(job), located)
        model = copies.duplicate(job.model)
        if self.lora:  # trained as ordinary weights, since `fit` would merge its own adapters
            add_adapters(model, where, Lora(rank=self.lora, alpha=method.lora_alpha), job.seed)
            where = None
        if where is None:
            where = whole(name for name, w in model.named_parameters() if w.requires_grad)
        if self.warmup:
            recipe = method.recipe(job)
            shared = recipe.model_dump(exclude={"warmup", "cooldown", "cosine_to", "lora"})
            constant = Recipe(**shared | {"steps": self.warmup, "lr": self.lr or recipe.lr})
            job.fit(model, loss, constant, where)
        return model, loss[0], where


def gradients(
    model: CausalLM, term: Term, examples: Sequence[Example], where: Mask
) -> Iterator[list[Tensor]]:
    """Yield each example's gradient within `where`, as if it were a batch by itself."""
    weights = [model.get_parameter(name) for name in where]
    masks = [where[name].to(model.device) for name in where]
    for example in examples:
        (alone,) = split_batches([term], [[example]], rank=0, ranks=1, micro_batch=None)
        grads = torch.autograd.grad(alone.value(model), weights, materialize_grads=True)
        yield [gradient * inside for gradient, inside in zip(grads, masks, strict=True)]


def _summary(units: Tensor, facts: Sequence[object]) -> Score:
    first, second = torch.triu_indices(len(units), len(units), 1)
    cosines = (units.double() @ units.double().T)[first, second].clamp(-1, 1)
    numbers = {fact: number for number, fact in enumerate(facts)}
    labels = torch.tensor([numbers[fact] for fact in facts])
    same = labels[first] == labels[second]
    values: MetricValues = {}
    for pairs, selected in zip(_PAIRS, (cosines, cosines[same], cosines[~same]), strict=True):
        values[f"n_gradient_pairs{pairs}"] = len(selected)
        values[f"gradient_cosine{pairs}"] = selected.mean().item() if len(selected) else None
        values[f"gradient_negative{pairs}"] = ratio(int((selected < 0).sum()), len(selected))
    counts = [cosines[side].histc(_BINS, -1, 1).int().tolist() for side in (same, ~same)]
    edges = pairwise(2 * i / _BINS - 1 for i in range(_BINS + 1))
    histogram = [
        {"low": low, "high": high, "same_fact": one, "other_fact": other}
        for (low, high), one, other in zip(edges, *counts, strict=True)
    ]
    reasons = dict.fromkeys(values, "the samples hold no such pair")
    return Score(values, reasons=reasons, tables={"histogram": histogram})
