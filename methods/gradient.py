"""Gradient ascent on the forget rows' negative log-likelihood, and its variants."""

from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from lacuna import Answers, Job, LossMethod
from lacuna.api.method import OracleJob
from lacuna.methods.presets import LACUNA, LAT, TOFU, around
from lacuna.modeling.masks import Mask


class GradDiff(LossMethod):
    """Gradient difference: ascent on the forget rows, descent on the retain rows."""

    version = 1
    presets = {"paper": TOFU, "lat": LAT}
    space = {"lr": around(1e-4), "alpha": around(10)}

    alpha: NonNegativeFloat = 10.0
    """The weight of the retain term. It is high, because the ascent is unbounded."""

    def forget_loss(self, answers: Answers, job: Job) -> Tensor:
        return -answers.token_mean(answers.nll)


class GradAscent(GradDiff):
    """Gradient ascent on the forget rows alone."""

    version = 1
    presets = {
        "paper": TOFU | {"alpha": 0},
        "lacuna": {"lr": 1e-5, "epochs": 4, "batch_size": 4, "weight_decay": 0.01}
        | {"max_grad_norm": None},
    }
    space = {"lr": around(2e-5), "steps": [20, 40]}

    lr: PositiveFloat = 2e-5
    alpha: NonNegativeFloat = 0.0
    """The weight of the retain term."""


class OracleGrad(GradDiff):
    """LACUNA's oracle: gradient difference confined to the true forget mask."""

    version = 1
    oracle = True
    presets = {
        "paper": LACUNA | {"gamma": 5, "alpha": 1},
        "paper_7b": LACUNA | {"lr": 5e-5, "gamma": 1, "alpha": 0.5},
    }
    space = {"lr": around(1e-3), "alpha": around(10)}

    lr: PositiveFloat = 1e-3

    def where(self, job: Job) -> Mask:
        assert isinstance(job, OracleJob)
        return job.true_mask


class WGA(LossMethod):
    """Weighted gradient ascent: a token counts less as it becomes unlikely (arXiv 2502.19301)."""

    version = 1
    presets = {"paper": TOFU | {"beta": 1}}
    space = {"lr": around(1e-4), "beta": around(1)}

    alpha: NonNegativeFloat = 10.0
    beta: PositiveFloat = 1.0
    """The exponent of a token's probability in its weight."""

    def forget_loss(self, answers: Answers, job: Job) -> Tensor:
        return -answers.token_mean((-self.beta * answers.nll.detach()).exp() * answers.nll)


class SatImp(LossMethod):
    """Ascent that weights a token by its saturation and its importance (arXiv 2505.11953)."""

    version = 1
    presets = {"paper": TOFU | {"beta1": 5, "beta2": 1, "gamma": 0.1}}
    space = {"lr": around(1e-4), "beta1": [1, 5], "beta2": [0.1, 1]}

    alpha: NonNegativeFloat = 10.0
    beta1: NonNegativeFloat = 1.0
    """The exponent of a token's probability p."""
    beta2: NonNegativeFloat = 0.1
    """The exponent of 1 - p."""

    def forget_loss(self, answers: Answers, job: Job) -> Tensor:
        log_p = -answers.nll.detach()
        weights = (self.beta1 * log_p).exp() * (-log_p.expm1()).clamp(min=0) ** self.beta2
        return -answers.token_mean(weights * answers.nll)
