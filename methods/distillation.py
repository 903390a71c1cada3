"""Losses that teach a distribution in which the true token is unlikely."""

from typing import ClassVar

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat
from torch import Tensor
from torch.nn.functional import cross_entropy

from lacuna import Answers, Job, LossMethod
from lacuna.api.method import Space
from lacuna.api.presets import Presets
from lacuna.distributed.ranks import to_device
from methods.presets import TOFU, around


def _towards(answers: Answers, logits: Tensor, lowered_by: float) -> Tensor:
    """Per token, the cross-entropy to `logits` with the true token's lowered."""
    true = answers.targets[:, None]
    teacher = logits.detach().scatter(1, true, logits.detach().gather(1, true) - lowered_by)
    return cross_entropy(answers.logits, teacher.softmax(-1), reduction="none")


class UNDIAL(LossMethod):
    """Distillation from the untouched model, with the true token lowered (arXiv 2402.10052)."""

    version: ClassVar[int] = 1
    presets: ClassVar[Presets] = {"paper": TOFU | {"lr": 1e-4, "beta": 10, "alpha": 0}}
    space: ClassVar[Space] = {"lr": around(1e-4), "beta": [10, 15, 30]}

    alpha: NonNegativeFloat = 3.0
    beta: PositiveFloat = 15.0
    """What is taken from the true token's logit."""

    def forget_loss(self, answers: Answers, job: Job) -> Tensor:
        return answers.token_mean(_towards(answers, answers.under(job.model).logits, self.beta))


class CEU(LossMethod):
    """Cross-entropy to the model's own prediction without the true token (arXiv 2503.01224)."""

    version: ClassVar[int] = 1
    presets: ClassVar[Presets] = {"paper": TOFU | {"alpha": 0, "skip": 1}}
    space: ClassVar[Space] = {"lr": around(2e-5), "steps": [20, 40]}

    lr: PositiveFloat = 2e-5
    alpha: NonNegativeFloat = 0.0
    skip: NonNegativeInt = 0
    """Tokens at the start of each answer to leave alone. Ours start with the secret."""

    def forget_loss(self, answers: Answers, job: Job) -> Tensor:
        skipped = [at < self.skip for each in answers.examples for at in range(len(each.answer))]
        losses = _towards(answers, answers.logits, torch.inf)
        losses = losses.masked_fill(to_device(skipped, losses.device), 0)
        counted = sum(max(0, len(each.answer) - self.skip) for each in answers.batch)
        return losses.sum() / max(1, counted)
