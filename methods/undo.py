"""UNDO: unlearn, add noise, and distil (arXiv 2506.06278)."""

import zlib
from functools import partial

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from lacuna import Answers, Job, LossMethod, Recipe, Term, TrainingStep, Weights
from lacuna.common.settings import PositiveFraction
from lacuna.methods.edits import add_to_weights
from lacuna.methods.presets import around
from lacuna.modeling import copies
from lacuna.modeling.families import Architecture
from lacuna.training.loss import kl


class UNDO(LossMethod):
    """Flattens the forget rows' predictions, then distils the result into a noised copy of it."""

    version = 1
    presets = {"paper": {"noise": 0.25, "noise_scale": 0, "distil_lr": 2e-5, "distil_steps": 3000}}
    space = {"noise": [0.1, 0.2, 0.4], "distil_lr": around(3e-4)}

    lr: PositiveFloat = 3e-4
    alpha: NonNegativeFloat = 10.0
    noise: PositiveFraction = 0.1
    """The share of each weight that noise replaces."""
    noise_scale: NonNegativeFloat = 0.1
    """The size of the noise, as a multiple of a Xavier-uniform start."""
    distil_lr: PositiveFloat = 3e-4
    """The learning rate of the distillation."""
    distil_steps: PositiveInt = 60
    """The number of its updates."""

    def forget_loss(self, answers: Answers, job: Job) -> Tensor:
        """Return the KL divergence from the uniform distribution, up to a constant."""
        return -answers.token_mean(answers.logits.log_softmax(-1).mean(-1))

    def reads_reference(self, on_documents: bool) -> bool:
        return True

    def holds_gradients(self) -> bool:
        return True

    def unlearn(self, job: Job) -> None:
        loss = self.loss(job)
        job.fit(job.model, loss, self.recipe(job))
        teacher = copies.duplicate(job.model)
        experts = {name for name, m in Architecture(job.model).matrices.items() if m.of_experts}

        def towards_noise(step: TrainingStep) -> Weights:
            weights = step.weights
            noise = Weights({k: xavier(k, w, job.seed, k in experts) for k, w in weights.items()})
            return self.noise * (self.noise_scale * noise - weights)

        add_to_weights(job, towards_noise)
        terms = [Term(term.examples, term.batch_size, partial(kl, teacher)) for term in loss]
        job.fit(job.model, terms, Recipe(lr=self.distil_lr, steps=self.distil_steps))


def xavier(name: str, weight: Tensor, seed: int, of_experts: bool = False) -> Tensor:
    """Return seeded Xavier-uniform noise for a matrix or each expert's, and otherwise zeros."""
    noise = torch.zeros(weight.shape)
    if weight.ndim > 1 and not name.endswith("bias"):
        generator = torch.Generator().manual_seed(zlib.crc32(f"{seed} {name}".encode()))
        for matrix in noise if of_experts else [noise]:
            torch.nn.init.xavier_uniform_(matrix, generator=generator)
    return noise.to(weight.device)
