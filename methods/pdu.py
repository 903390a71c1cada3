"""Primal-dual unlearning (arXiv 2506.05314)."""

from dataclasses import replace

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from lacuna import Answers, Job, LossMethod
from lacuna.common.settings import Fraction
from lacuna.distributed import ranks
from lacuna.methods.presets import TOFU, around
from lacuna.training.loss import Term
from lacuna.training.open_unlearning import label_positions


class PDU(LossMethod):
    """Flattens the forget logits, while a dual variable holds the retain term near `epsilon`."""

    version = 1
    presets = {"paper": TOFU | {"alpha": 100, "epsilon": 0.3, "eta": 5, "frozen": 0.5}}
    space = {"lr": around(1e-4), "epsilon": [0.01, 0.1]}
    used_if = {"frozen": lambda method: method.eta or method.frozen == 1}
    used_if |= {"eta": lambda method: method.frozen < 1}

    alpha: PositiveFloat = 1000.0
    """The dual variable's first value."""
    epsilon: NonNegativeFloat = 0.01
    """The upper bound on the retain term."""
    eta: NonNegativeFloat = 1000.0
    """The dual variable's step size."""
    frozen: Fraction = 0.0
    """The initial share of the steps, in which the dual variable does not move."""

    def forget_loss(self, answers: Answers, job: Job) -> Tensor:
        return answers.token_mean((answers.logits.amax(-1) - answers.logits.mean(-1)).square())

    def forgetting(self, job: Job) -> Term:
        return self.conventions.placed(super().forgetting(job), label_positions)

    def unlearn(self, job: Job) -> None:
        recipe = self.recipe(job)
        # Both stay on the device, so that no step waits for it.
        dual, excess = ranks.to_device(np.array([self.alpha, 0.0]), ranks.device())

        def constraint(answers: Answers) -> Tensor:
            share = len(answers.examples) / len(answers.batch)
            value = self.retain_term(answers, job) - self.epsilon * share
            excess.add_(value.detach())
            return dual.float() * value

        def ascend(step: int) -> None:
            """Update the dual variable once a step, from the whole batch."""
            if step > self.frozen * recipe.steps:
                dual.add_(self.eta * ranks.all_reduce_sum(excess)).clamp_(min=0)
            excess.zero_()

        forget, retain = self.loss(job)
        loss = [forget, replace(retain, value=constraint, weight=1)]
        job.fit(job.model, loss, recipe, self.where(job), after_step=ascend)
