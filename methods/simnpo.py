"""SimNPO (arXiv 2410.07163)."""

from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor
from torch.nn.functional import logsigmoid

from lacuna.answers import Answers
from lacuna.method import Job, LossMethod


class SimNPO(LossMethod):
    """Negative preference optimisation with no reference: a row is left once it is unlikely."""

    lr: PositiveFloat = 2e-4
    """Learning rate."""
    beta: PositiveFloat = 10.0
    """How sharply the push on a row ends."""
    delta: NonNegativeFloat = 1.5
    """The NLL per token around which it ends."""

    def forget_loss(self, answers: Answers, job: Job) -> Tensor:
        nll = answers.per_row(answers.nll) / answers.lengths
        return -2 / self.beta * answers.row_mean(logsigmoid(self.beta * (nll - self.delta)))
