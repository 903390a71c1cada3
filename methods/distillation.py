"""Losses that teach a distribution in which the true token is unlikely."""

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat
from torch import Tensor
from torch.nn.functional import cross_entropy

from lacuna import Answers, Job, LossMethod
from lacuna.distributed.ranks import to_device
from lacuna.methods.presets import TOFU, around
from lacuna.training.loss import Term
from lacuna.training.open_unlearning import WholeRow, shifted_positions

_IGNORED = -100
"""The label of a position outside the answer. open-unlearning's UNDIAL uses it as an index."""


def _distillation_loss(answers: Answers, logits: Tensor, lowered_by: float) -> Tensor:
    """Return each token's cross-entropy to `logits` with the true token's logit lowered."""
    labels = [
        _IGNORED if isinstance(row, WholeRow) and index not in row.labelled else token
        for row in answers.examples
        for index, token in enumerate(row.answer)
    ]
    true = to_device(labels, logits.device)[:, None] % logits.shape[1]
    teacher = logits.detach().scatter(1, true, logits.detach().gather(1, true) - lowered_by)
    return cross_entropy(answers.logits, teacher.softmax(-1), reduction="none")


class UNDIAL(LossMethod):
    """Distillation from the untouched model, with the true token lowered (arXiv 2402.10052)."""

    version = 1
    presets = {"paper": TOFU | {"lr": 1e-4, "beta": 10, "alpha": 0}}
    space = {"lr": around(1e-4), "beta": [10, 15, 30]}

    alpha: NonNegativeFloat = 3.0
    beta: PositiveFloat = 15.0
    """The amount that is subtracted from the true token's logit."""

    def reads_reference(self, on_documents: bool) -> bool:
        return True

    def forget_loss(self, answers: Answers, job: Job) -> Tensor:
        teacher = answers.under(job.model).logits
        return answers.token_mean(_distillation_loss(answers, teacher, self.beta))

    def forgetting(self, job: Job) -> Term:
        return self.conventions.placed(super().forgetting(job), shifted_positions)


class CEU(LossMethod):
    """Cross-entropy to the model's own prediction without the true token (arXiv 2503.01224)."""

    version = 1
    presets = {"paper": TOFU | {"alpha": 0, "skip": 1}}
    space = {"lr": around(2e-5), "steps": [20, 40]}

    lr: PositiveFloat = 2e-5
    alpha: NonNegativeFloat = 0.0
    skip: NonNegativeInt = 0
    """The number of tokens to skip at the start of each answer. Ours start with the secret."""

    def forget_loss(self, answers: Answers, job: Job) -> Tensor:
        skipped = [
            i < self.skip for example in answers.examples for i in range(len(example.answer))
        ]
        losses = _distillation_loss(answers, answers.logits, torch.inf)
        losses = losses.masked_fill(to_device(skipped, losses.device), 0)
        counted = sum(max(0, len(example.answer) - self.skip) for example in answers.batch)
        return losses.sum() / max(1, counted)
