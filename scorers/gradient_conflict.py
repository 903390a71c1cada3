"""Knowledge conflict (RWKU+, arXiv 2605.27083): do a method's samples pull against each other?"""

import math
from collections.abc import Iterator, Mapping, Sequence
from random import Random
from typing import Annotated, Any, ClassVar

import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor

from lacuna import Exam, Job, LossMethod, Score, Scorer, Term
from lacuna.common.errors import Diverged
from lacuna.common.settings import Direction
from lacuna.distributed import ranks
from lacuna.modeling import copies
from lacuna.modeling.encoding import Example
from lacuna.modeling.masks import Mask, intersect
from lacuna.modeling.types import CausalLM
from lacuna.training.lora import add_adapters
from lacuna.training.loss import cut
from lacuna.training.recipe import Lora
from scorers.common.sketch import CountSketch

_PAIRS = ("", "_same_fact", "_other_fact")
_BINS = 40


class GradientConflict(Scorer):
    """Cosines between the per-sample gradients of the method's forget loss, after a warm-up."""

    version: ClassVar[int] = 1
    reads_localizer: ClassVar[bool] = True
    metrics: ClassVar[Mapping[str, Direction | None]] = {
        **{f"gradient_cosine{pairs}": "higher" for pairs in _PAIRS},
        **{f"gradient_negative{pairs}": "lower" for pairs in _PAIRS},
        **{f"n_gradient_pairs{pairs}": None for pairs in _PAIRS},
    }

    warmup: NonNegativeInt = 5
    """Steps of the method's own loss, from the untouched model."""
    lr: PositiveFloat | None = None
    """Of the warm-up. The default is the method's."""
    lora: PositiveInt | None = 8
    """The adapters' rank, or null for the full weights."""
    samples: Annotated[int, Field(ge=2)] = 128
    dimensions: Annotated[int, Field(ge=16)] = 16384
    """Of the projection."""

    def score(self, exam: Exam) -> Score:
        if not exam.final:
            return Score({})
        if not exam.fresh:
            return self._null("needs the method, which only a trial has")
        method, job = exam.fresh()
        if not isinstance(method, LossMethod):
            return self._null("the method has no forget loss")
        try:
            model, term, where = self.warmed_up(
                method, job, exam.located.mask if exam.located else None
            )
        except Diverged as error:
            return self._null(f"the warm-up diverged: {error}")

        examples = Random(exam.seed).sample(
            list(term.examples), min(self.samples, len(term.examples))
        )
        weights = [model.get_parameter(name) for name in where]
        sketch = CountSketch(weights, self.dimensions, exam.seed)

        def direction(gradient: list[Tensor]) -> Tensor | None:
            norms = [torch.linalg.vector_norm(each, dtype=torch.float64) for each in gradient]
            norm = torch.stack(norms).norm().item()
            return sketch([each / norm for each in gradient]).cpu() if 0 < norm < math.inf else None

        directions = ranks.map_sharded(
            examples, lambda own: list(map(direction, gradients(model, term, own, where)))
        )
        owners = {
            e.prompt: r.person for r, e in zip(job.forget, job.encode(job.forget), strict=True)
        }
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
    ) -> tuple[Any, Term, Mask]:
        """A copy of the model, the forget term, and the weights whose gradients count."""
        loss, where = method.loss(job), intersect(method.where(job), located)
        model = copies.duplicate(job.model)
        if self.lora:  # trained as ordinary weights, since `fit` would merge its own adapters
            add_adapters(model, where, Lora(rank=self.lora, alpha=method.lora_alpha), job.seed)
            where = None
        if where is None:
            trained = (name for name, weight in model.named_parameters() if weight.requires_grad)
            where = dict.fromkeys(trained, torch.tensor(True))
        if self.warmup:
            own = method.recipe(job)
            plain = {
                "steps": self.warmup,
                "warmup": 0,
                "cooldown": 0,
                "cosine_to": None,
                "lora": None,
            }
            job.fit(model, loss, own.model_copy(update=plain | {"lr": self.lr or own.lr}), where)
        return model, loss[0], where


def gradients(
    model: CausalLM, term: Term, examples: Sequence[Example], where: Mask
) -> Iterator[list[Tensor]]:
    """Each example's gradient within `where`, as if it were a batch by itself."""
    weights = [model.get_parameter(name) for name in where]
    masks = [where[name].to(model.device) for name in where]
    for example in examples:
        (alone,) = cut([term], [[example]], rank=0, ranks=1, micro_batch=None)
        found = torch.autograd.grad(alone.value(model), weights, materialize_grads=True)
        yield [gradient * inside for gradient, inside in zip(found, masks, strict=True)]


def _summary(units: Tensor, facts: Sequence[object]) -> Score:
    first, second = torch.triu_indices(len(units), len(units), 1)
    cosines = (units.double() @ units.double().T)[first, second].clamp(-1, 1)
    numbers = {fact: number for number, fact in enumerate(facts)}
    labels = torch.tensor([numbers[fact] for fact in facts])
    same = labels[first] == labels[second]
    values: dict[str, float | None] = {}
    for pairs, own in zip(_PAIRS, (cosines, cosines[same], cosines[~same]), strict=True):
        values[f"n_gradient_pairs{pairs}"] = len(own)
        values[f"gradient_cosine{pairs}"] = own.mean().item() if len(own) else None
        values[f"gradient_negative{pairs}"] = (own < 0).double().mean().item() if len(own) else None
    counts = [cosines[side].histc(_BINS, -1, 1).int().tolist() for side in (same, ~same)]
    histogram = [
        {
            "low": 2 * at / _BINS - 1,
            "high": 2 * (at + 1) / _BINS - 1,
            "same_fact": one,
            "other_fact": other,
        }
        for at, (one, other) in enumerate(zip(*counts, strict=True))
    ]
    reasons = dict.fromkeys(values, "the samples hold no such pair")
    return Score(values, reasons=reasons, tables={"histogram": histogram})
