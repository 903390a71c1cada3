"""Methods that climb the forget rows' negative log-likelihood."""

from typing import ClassVar

from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from lacuna import Answers, Job, LossMethod
from lacuna.api.method import OracleJob, Space
from lacuna.api.presets import Presets
from lacuna.modeling.masks import Mask
from methods.presets import FIVE_EPOCHS, LACUNA, TOFU, around


class GradDiff(LossMethod):
    """Gradient difference: ascent on the forget rows, descent on the retain rows."""

    version: ClassVar[int] = 1
    presets: ClassVar[Presets] = {"paper": TOFU}
    space: ClassVar[Space] = {"lr": around(1e-4), "alpha": around(10)}

    alpha: NonNegativeFloat = 10.0
    """Weight of the retain term. The ascent never eases off, so it needs a strong counterweight."""

    def forget_loss(self, answers: Answers, job: Job) -> Tensor:
        return -answers.token_mean(answers.nll)


class GradAscent(GradDiff):
    """Gradient ascent on the forget rows alone."""

    version: ClassVar[int] = 1
    presets: ClassVar[Presets] = {
        "paper": TOFU | {"alpha": 0},
        "lacuna": {"lr": 1e-5, "epochs": 4, "batch_size": 4, "weight_decay": 0.01},
    }
    space: ClassVar[Space] = {"lr": around(2e-5), "steps": [20, 40]}

    lr: PositiveFloat = 2e-5
    alpha: NonNegativeFloat = 0.0


class OracleGrad(GradDiff):
    """LACUNA's oracle: gradient difference confined to the true forget mask."""

    version: ClassVar[int] = 1
    oracle: ClassVar[bool] = True
    presets: ClassVar[Presets] = {
        "paper": LACUNA | {"gamma": 5, "alpha": 1},
        "paper_7b": LACUNA | {"lr": 5e-5, "gamma": 1, "alpha": 0.5},
    }
    space: ClassVar[Space] = {"lr": around(1e-3), "alpha": around(10)}

    lr: PositiveFloat = 1e-3

    def where(self, job: Job) -> Mask:
        assert isinstance(job, OracleJob)
        return job.true_mask


class WGA(LossMethod):
    """Weighted gradient ascent: a token counts less as it becomes unlikely (arXiv 2502.19301)."""

    version: ClassVar[int] = 1
    presets: ClassVar[Presets] = {"paper": FIVE_EPOCHS | {"beta": 1}}
    space: ClassVar[Space] = {"lr": around(1e-4), "beta": around(1)}

    alpha: NonNegativeFloat = 10.0
    beta: PositiveFloat = 1.0

    def forget_loss(self, answers: Answers, job: Job) -> Tensor:
        return -answers.token_mean((-self.beta * answers.nll.detach()).exp() * answers.nll)


class SatImp(LossMethod):
    """Ascent that weights a token by its saturation and its importance (arXiv 2505.11953)."""

    version: ClassVar[int] = 1
    presets: ClassVar[Presets] = {"paper": FIVE_EPOCHS | {"beta1": 5, "beta2": 1, "gamma": 0.1}}
    space: ClassVar[Space] = {"lr": around(1e-4), "beta1": [1, 5], "beta2": [0.1, 1]}

    alpha: NonNegativeFloat = 10.0
    beta1: NonNegativeFloat = 1.0
    """The power of a token's probability."""
    beta2: NonNegativeFloat = 0.1
    """The power of its complement."""

    def forget_loss(self, answers: Answers, job: Job) -> Tensor:
        log_p = -answers.nll.detach()
        weights = (self.beta1 * log_p).exp() * (-log_p.expm1()).clamp(min=0) ** self.beta2
        return -answers.token_mean(weights * answers.nll)
