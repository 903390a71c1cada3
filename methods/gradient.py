"""Methods that climb the forget rows' negative log-likelihood."""

from typing import ClassVar

from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from lacuna.answers import Answers
from lacuna.masks import Mask
from lacuna.method import Job, LossMethod, OracleJob


class GradDiff(LossMethod):
    """Gradient difference: ascent on the forget rows, descent on the retain rows."""

    alpha: NonNegativeFloat = 10.0
    """Weight of the retain term. The ascent never eases off, so it needs a strong counterweight."""

    def forget_loss(self, answers: Answers, job: Job) -> Tensor:
        return -answers.token_mean(answers.nll)


class GradAscent(GradDiff):
    """Gradient ascent on the forget rows alone."""

    lr: PositiveFloat = 2e-5
    """Learning rate."""
    alpha: NonNegativeFloat = 0.0
    """Weight of the retain term."""


class OracleGrad(GradDiff):
    """LACUNA's oracle: gradient difference confined to the true forget mask."""

    oracle: ClassVar[bool] = True

    lr: PositiveFloat = 1e-3
    """Learning rate."""

    def where(self, job: Job) -> Mask:
        assert isinstance(job, OracleJob)
        return job.true_mask
