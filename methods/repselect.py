"""RepSelect (arXiv 2606.17168), as its authors gave it to open-unlearning."""

import math
from collections.abc import Callable
from functools import partial

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from lacuna import InputError, Job, Method, Recipe, Term, TrainingStep, Weights
from lacuna.api.method import JobPreview
from lacuna.common.errors import WorkError
from lacuna.common.iterables import evenly
from lacuna.methods.edits import add_to_weights, forget_nll
from lacuna.modeling import copies
from lacuna.modeling.masks import find_mlps, whole
from lacuna.training.loss import kl
from lacuna.training.recipe import Lora

_KL_ROWS, _MOST_TRIES = 128, 40
_NOISE = 1e-3
"""Singular values below this share of the largest count as equal, since rounding orders them."""


class RepSelect(Method):
    """One ascent step on the MLPs, damped along the main directions of the retain gradient."""

    version = 2
    takes_localizer = True
    presets = {"paper": {"components": 512, "lora_lr": 0, "batch_size": 8, "kl_budget": 0.01}}
    space = {"kl_budget": [0.01, 0.03, 0.1], "lora_lr": [0, 0.01, 0.1]}

    components: PositiveInt | None = None
    """The number of singular directions to damp. The default is an eighth of the hidden size."""
    lora_lr: NonNegativeFloat = 0
    """The rate at which adapters relearn the forget rows before the gradient. 0 uses none."""
    batch_size: PositiveInt = 8
    """The number of rows in a pass, and in a step of the adapters."""
    kl_budget: PositiveFloat = 0.01
    """The mean KL divergence per retain token that the step may cause."""

    def check(self, preview: JobPreview) -> None:
        if not preview.retain:
            raise InputError("needs the gradient of retain rows, and the testbed has none")
        hidden = preview.model.config.get_text_config().hidden_size
        most = min(hidden, *(mlp.shape[-1] for mlp in find_mlps(preview.model)))
        if (self.components or 0) >= most:
            raise InputError(f"components: must be well below the matrices' rank of {most}")

    def reads_reference(self, on_documents: bool) -> bool:
        return True

    def holds_gradients(self) -> bool:
        return True

    def unlearn(self, job: Job) -> None:
        mlps = whole(name for mlp in find_mlps(job.model) for name in mlp.axes)
        count = self.components or max(1, job.model.config.get_text_config().hidden_size // 8)
        forget = forget_nll(job, self.batch_size)
        kept = job.documents.get("retain") or job.encode(job.retain, end=True)
        adapted = None
        if self.lora_lr:
            adapted = copies.duplicate(job.model, torch.float32)
            steps, lora = math.ceil(len(forget.examples) / self.batch_size), Lora(rank=8, alpha=8)
            recipe = Recipe(lr=self.lora_lr, steps=steps, optimizer="sgd", clip=None, lora=lora)
            job.fit(adapted, [forget], recipe, mlps)
            copies.offload(adapted)

        def ascent(step: TrainingStep) -> Weights:
            with step.shifted(Weights.of(adapted, step.weights) - step.weights if adapted else {}):
                of_retain = step.grad(Term(kept, self.batch_size))
                direction = step.grad(forget).map(partial(damped, count=count), of_retain).unit()
            retain = Term(evenly(kept, _KL_ROWS), _KL_ROWS, partial(kl, job.model))

            def divergence(size: float) -> float:
                with step.shifted(size * direction):
                    return step.value(retain).item()

            return size_within(self.kl_budget, divergence) * direction

        add_to_weights(job, ascent, mlps)


def damped(forget: Tensor, retain: Tensor, count: int) -> Tensor:
    """Damp `forget` on both sides, along the `count` main singular vectors of `retain`.

    The part along a vector with the singular value s is multiplied by (s_count / s)^2.
    """
    if forget.ndim == 3:
        return torch.stack([damped(f, r, count) for f, r in zip(forget, retain, strict=True)])
    if len(forget) > forget.shape[1]:
        return damped(forget.T, retain.T, count).T.contiguous()
    squares, vectors = torch.linalg.eigh(retain.double() @ retain.double().T)
    if squares[-1] <= 0:  # no retain token reached this expert
        return forget
    squares, left = squares[-count:].clamp(min=_NOISE**2 * squares[-1]), vectors[:, -count:].float()
    right, cut = retain.T @ left / squares.sqrt().float(), (1 - squares[0] / squares).float()
    forget = forget - left * cut @ (left.T @ forget)
    return forget - forget @ right * cut @ right.T


def size_within(budget: float, divergence: Callable[[float], float]) -> float:
    """Find a step size that uses 95% to 100% of the budget, by geometric bisection."""
    size, low, high = 1.0, 0.0, math.inf
    for _ in range(_MOST_TRIES):
        if 0.95 * budget <= (used := divergence(size)) <= budget:
            return size
        low, high = (size, high) if used < budget else (low, size)
        size = 8 * low if high == math.inf else math.sqrt(low * high) or high / 8
    if high == math.inf or not low:
        raise WorkError("no step of repselect meets kl_budget; try fewer components")
    return low
