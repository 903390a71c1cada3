"""MUDMAN: meta-unlearning with disruption masking and normalisation (arXiv 2506.12484)."""

from dataclasses import replace

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from lacuna import Answers, Job, LossMethod, Recipe, TrainingStep, Weights
from lacuna.api.method import JobPreview
from lacuna.methods.presets import around
from lacuna.modeling.masks import Mask, find_mlps, whole
from lacuna.training.loss import nll
from lacuna.training.recipe import Beta


class MUDMAN(LossMethod):
    """Unlearns from a copy that relearns, and only in the weights where retaining agrees."""

    version = 1
    presets = {"paper": {"lr": 0.1, "steps": 100, "batch_size": 16, "alpha": 0.01}}
    space = {"lr": around(1), "alpha": [0.01, 0.1, 1], "adversary_lr": [0.001, 0.01]}
    used_if = dict.fromkeys(["adam_epsilon", "max_grad_norm"], lambda _: False)
    used_if |= {"adversary_lr": lambda method: method.fork_every > 1}

    steps: PositiveInt | None = 100
    lr: PositiveFloat = 1.0
    """The length of a forget update before it is masked. The optimiser is plain SGD."""
    alpha: PositiveFloat = 0.1
    """The retain update's learning rate, as a multiple of `lr`."""
    adversary_lr: NonNegativeFloat = 0.001
    """The learning rate at which the copy relearns."""
    fork_every: PositiveInt = 32
    """The number of steps after which the copy starts again from the model."""
    momentum: Beta = 0.9
    """The decay of the retain gradient's running mean."""

    def check(self, preview: JobPreview) -> None:
        super().check(preview)
        find_mlps(preview.model)

    def forget_loss(self, answers: Answers, job: Job) -> Tensor:
        log_p = answers.logits.log_softmax(-1)
        return answers.token_mean((log_p.exp() * log_p).sum(-1))  # minus the entropy

    def where(self, job: Job) -> Mask:
        """Train each MLP's first matrix, which is the gate where there is one."""
        return whole(next(iter(mlp.axes)) for mlp in find_mlps(job.model))

    def recipe(self, job: Job) -> Recipe:
        return super().recipe(job).model_copy(update={"optimizer": "sgd", "clip": None})

    def gradient(self, step: TrainingStep, job: Job) -> Weights:
        (forget, retain), state = step.terms, step.state
        if step.number % self.fork_every == 0:
            state["adversary"] = step.weights
        earlier = self.momentum * state.get("mean", Weights())
        mean = state["mean"] = earlier + (1 - self.momentum) * step.grad(retain)
        with step.shifted(state["adversary"] - step.weights):
            unlearning = step.grad(forget).unit()
            relearning = step.grad(replace(forget, value=nll, weight=1, gradient=None))
        state["adversary"] -= self.adversary_lr * relearning
        agreed = unlearning.map(lambda own, other: own * (own.sign() == other.sign()), mean)
        return self.gamma * agreed + mean
