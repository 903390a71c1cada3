"""MemFlex, as LACUNA (arXiv 2607.02513) runs it."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn.functional import cosine_similarity

from lacuna import Answers, Job, LossMethod, Recipe
from lacuna.api.loss_method import retained
from lacuna.api.method import Space
from lacuna.api.presets import Presets
from lacuna.common.errors import WorkError
from lacuna.distributed import ranks
from lacuna.modeling import copies
from lacuna.modeling.answers import predict
from lacuna.modeling.encoding import Example
from lacuna.modeling.masks import Mask
from lacuna.training.lora import add_adapters
from lacuna.training.loss import nll
from lacuna.training.recipe import Lora
from methods.presets import around

_BATCH = 8
_PAPER: dict[str, Any] = {
    "epochs": 20,
    "batch_size": 8,
    "gamma": 0.6,
    "alpha": 2,
    "retain_rows": "cross_field",
    "cosine": 0.92,
}


class MemFlex(LossMethod):
    """Trains only the LoRA tensors whose forget and retain gradients disagree."""

    version: ClassVar[int] = 1
    presets: ClassVar[Presets] = {
        "paper": _PAPER | {"lr": 3e-4, "tau": 6e-4},
        "paper_7b": _PAPER | {"lr": 1e-4, "tau": 1e-5},
    }
    space: ClassVar[Space] = {"lr": around(2e-3), "gamma": [0.3, 0.6], "cosine": [0.5, 0.92]}

    lr: PositiveFloat = 2e-3
    gamma: PositiveFloat = 0.6
    alpha: NonNegativeFloat = 10.0
    warmup: Annotated[float, Field(ge=0, le=1)] = 0.03
    schedule: Literal["constant", "linear", "cosine"] = "cosine"
    lora: PositiveInt = 8
    cosine: Annotated[float, Field(gt=-1, le=1)] = 0.92
    """A tensor's two gradients must be less alike than this."""
    tau: NonNegativeFloat = 6e-4
    """And its forget gradient's mean size must be above this."""

    # Forget and retain rows take turns, so each kind is half of a step's rows.
    def forget_loss(self, answers: Answers, job: Job) -> Tensor:
        return -_mean_of_rows(answers) / 2

    def retain_term(self, answers: Answers, job: Job) -> Tensor:
        plain = self.retain_loss == "nll"
        return (_mean_of_rows(answers) if plain else super().retain_term(answers, job)) / 2

    def recipe(self, job: Job) -> Recipe:
        # B starts at zero, so A has no gradient and is never chosen.
        lora = Lora(rank=self.lora, alpha=self.lora_alpha, train_a=False)
        return super().recipe(job).model_copy(update={"lora": lora})

    def where(self, job: Job) -> Mask:
        forget, retain = self.gradients(job)
        sizes = {
            name: forget[name].abs().mean().item()
            for name in forget
            if cosine_similarity(forget[name].flatten(), retain[name].flatten(), 0) < self.cosine
        }
        chosen = ranks.broadcast([name for name, size in sizes.items() if size > self.tau])
        if not chosen:
            advice = f"lower tau below {max(sizes.values()):.2g}" if sizes else "raise cosine"
            raise WorkError(f"memflex chose no tensor; {advice}")
        return dict.fromkeys(chosen, torch.tensor(True))

    def gradients(self, job: Job) -> list[dict[str, Tensor]]:
        """Of each matrix's B: on the corrupted forget rows, and on the corrupted retain rows."""
        model, lora = copies.duplicate(job.model), self.recipe(job).lora
        assert lora
        factors = {name: each.b for name, each in add_adapters(model, None, lora, job.seed).items()}
        draw, both = np.random.default_rng(job.seed), []
        for rows in (job.forget, retained(job, self.retain_rows)):
            examples = list(corrupted(job.encode(rows, end=True), len(job.tokenizer), draw))
            sums = {name: torch.zeros_like(b, dtype=torch.float32) for name, b in factors.items()}
            for start in range(0, len(examples), _BATCH):
                loss = nll(predict(model, examples[start : start + _BATCH]))
                gradients = torch.autograd.grad(loss, list(factors.values()))
                for total, gradient in zip(sums.values(), gradients, strict=True):
                    total += gradient / len(examples)
            both.append(sums)
        return both


def corrupted(
    examples: Sequence[Example], vocabulary: int, draw: np.random.Generator
) -> Iterator[Example]:
    """Overwrite half as many places of each answer as it has, drawn with replacement."""
    for each in examples:
        answer, count = np.array(each.answer), len(each.answer) // 2
        answer[draw.integers(len(answer), size=count)] = draw.integers(vocabulary, size=count)
        yield Example(each.prompt, tuple(answer.tolist()))


def _mean_of_rows(answers: Answers) -> Tensor:
    return answers.row_mean(answers.per_row(answers.nll) / answers.lengths)
