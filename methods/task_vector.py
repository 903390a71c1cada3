"""Negation of a task vector (arXiv 2212.04089), as the MUSE benchmark runs it."""

import torch
from pydantic import PositiveFloat

from lacuna import Job, Method, Recipe, TrainingStep, Weights
from lacuna.api.presets import WithLength
from lacuna.methods.edits import add_to_weights, forget_nll
from lacuna.methods.presets import around
from lacuna.modeling import copies


class TaskVector(Method, WithLength):
    """Trains a copy further on the forget rows, and moves the model the opposite way."""

    version = 1
    takes_localizer = True
    presets = {"paper": {"lr": 1e-5, "epochs": 10, "batch_size": 32, "scale": 5}}
    space = {"lr": around(1e-4), "scale": [2, 5, 10, 20]}

    lr: PositiveFloat = 1e-4
    """The copy's learning rate, which falls along a cosine."""
    scale: PositiveFloat = 5.0
    """The multiple of the copy's change that is subtracted."""

    def holds_gradients(self) -> bool:
        return True

    def unlearn(self, job: Job) -> None:
        term = forget_nll(job, self.batch_size)
        recipe = Recipe(lr=self.lr, steps=self.steps_for(len(term.examples)), cosine_to=0)
        reinforced = copies.duplicate(job.model, torch.float32)  # 16 bits would round the change
        job.fit(reinforced, [term], recipe)
        copies.offload(reinforced)

        def negated(step: TrainingStep) -> Weights:
            return self.scale * (step.weights - Weights.of(reinforced, step.weights))

        add_to_weights(job, negated)
