"""SimNPO (arXiv 2410.07163)."""

from typing import ClassVar

from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor
from torch.nn.functional import logsigmoid

from lacuna import Answers, Job, LossMethod
from lacuna.api.method import Space
from lacuna.api.presets import Presets
from methods.presets import LACUNA, TOFU, around

_LACUNA = LACUNA | {"gamma": 3, "beta": 10, "delta": 1.5}


class SimNPO(LossMethod):
    """Negative preference optimisation with no reference: a row is left once it is unlikely."""

    version: ClassVar[int] = 1
    presets: ClassVar[Presets] = {
        "paper": TOFU | {"beta": 4.5, "delta": 0, "gamma": 0.125},
        "lacuna_1b": _LACUNA | {"alpha": 0.01},
        "lacuna_7b": _LACUNA | {"alpha": 0.5},
    }
    space: ClassVar[Space] = {"lr": around(2e-4), "delta": [0.5, 1.5], "alpha": [1, 10]}

    lr: PositiveFloat = 2e-4
    beta: PositiveFloat = 10.0
    """How sharply the push on a row ends."""
    delta: NonNegativeFloat = 1.5
    """The NLL per token around which it ends."""

    def forget_loss(self, answers: Answers, job: Job) -> Tensor:
        nll = answers.per_row(answers.nll) / answers.lengths
        return -2 / self.beta * answers.row_mean(logsigmoid(self.beta * (nll - self.delta)))
