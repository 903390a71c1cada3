"""SimNPO (arXiv 2410.07163)."""

from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor
from torch.nn.functional import logsigmoid

from lacuna import Answers, Job, LossMethod
from lacuna.methods.presets import LACUNA, TOFU, around

_LACUNA = LACUNA | {"gamma": 3, "beta": 10, "delta": 1.5}


class SimNPO(LossMethod):
    """Negative preference optimisation with no reference: a row is left once it is unlikely."""

    version = 1
    presets = {
        "paper": TOFU | {"beta": 4.5, "delta": 0, "gamma": 0.125},
        "lacuna_1b": _LACUNA | {"alpha": 0.01},
        "lacuna_7b": _LACUNA | {"alpha": 0.5},
    }
    space = {"lr": around(2e-4), "delta": [0.5, 1.5], "alpha": [1, 10]}

    lr: PositiveFloat = 2e-4
    beta: PositiveFloat = 10.0
    """The inverse temperature. With a higher one, a row's gradient vanishes more sharply."""
    delta: NonNegativeFloat = 1.5
    """The margin, which is the NLL per token at which a row's gradient has halved."""

    def forget_loss(self, answers: Answers, job: Job) -> Tensor:
        nll = answers.per_row(answers.nll) / answers.lengths
        return -2 / self.beta * answers.row_mean(logsigmoid(self.beta * (nll - self.delta)))
