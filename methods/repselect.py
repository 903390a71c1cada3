"""RepSelect (arXiv 2606.17168), in the form that finds its own step size."""

import math
from collections.abc import Callable, Sequence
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
from lacuna.modeling.encoding import Example
from lacuna.modeling.masks import find_mlps, whole
from lacuna.training.loss import kl
from lacuna.training.recipe import Lora

_KL_ROWS, _MOST_TRIES = 128, 40


class RepSelect(Method):
    """One ascent step on the MLPs, with the forget gradient's main directions damped."""

    version = 1
    takes_localizer = True
    presets = {"paper": {"components": 512, "lora_lr": 0.01, "batch_size": 8, "kl_budget": 0.01}}
    space = {"kl_budget": [0.01, 0.03, 0.1], "lora_lr": [0, 0.01, 0.1]}

    components: PositiveInt | None = None
    """The number of singular directions to damp. The default is an eighth of the hidden size."""
    lora_lr: NonNegativeFloat = 0.01
    """The rate at which adapters relearn the forget rows before the gradient. 0 uses none."""
    batch_size: PositiveInt = 8
    """The number of rows in a pass, and in a step of the adapters."""
    kl_budget: PositiveFloat = 0.01
    """The mean KL divergence per retain token that the step may cause."""

    def check(self, preview: JobPreview) -> None:
        if not preview.retain:
            raise InputError("measures its step on retain rows, and the testbed has none")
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
        adapted = copies.duplicate(job.model, torch.float32)
        if self.lora_lr:
            steps, lora = math.ceil(len(forget.examples) / self.batch_size), Lora(rank=8, alpha=8)
            recipe = Recipe(lr=self.lora_lr, steps=steps, optimizer="sgd", clip=None, lora=lora)
            job.fit(adapted, [forget], recipe, mlps)
            copies.offload(adapted)

        def ascent(step: TrainingStep) -> Weights:
            with step.shifted(Weights.of(adapted, step.weights) - step.weights):
                direction = step.grad(forget).map(lambda matrix: damped(matrix, count)).unit()
            retain = _retain_kl(job)

            def divergence(size: float) -> float:
                with step.shifted(size * direction):
                    return step.value(retain).item()

            return size_within(self.kl_budget, divergence) * direction

        add_to_weights(job, ascent, mlps)


def damped(gradient: Tensor, count: int) -> Tensor:
    """Replace each of the `count` largest singular values s by s_count^2 / s."""
    if gradient.ndim == 3:
        return torch.stack([damped(of_expert, count) for of_expert in gradient])
    if len(gradient) > gradient.shape[1]:
        return damped(gradient.T, count).T.contiguous()
    squares, vectors = torch.linalg.eigh(gradient.double() @ gradient.double().T)
    squares, vectors = squares[-count:].clamp(min=1e-300), vectors[:, -count:].float()
    return gradient - vectors * (1 - squares[0] / squares).float() @ (vectors.T @ gradient)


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


def _retain_kl(job: Job) -> Term:
    examples: Sequence[Example] = job.documents.get("retain") or job.encode(job.retain, end=True)
    return Term(evenly(examples, _KL_ROWS), _KL_ROWS, partial(kl, job.model))
