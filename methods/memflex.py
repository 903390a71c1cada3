"""MemFlex, as LACUNA (arXiv 2607.02513) runs it."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn.functional import cosine_similarity

from lacuna import Answers, Job, LossMethod, Recipe
from lacuna.api.conventions import select_retain_rows
from lacuna.common.errors import WorkError
from lacuna.common.iterables import batched
from lacuna.common.settings import Fraction
from lacuna.distributed import ranks
from lacuna.methods.presets import around
from lacuna.modeling import copies
from lacuna.modeling.answers import predict
from lacuna.modeling.encoding import Example
from lacuna.modeling.masks import Mask, whole
from lacuna.training.lora import add_adapters
from lacuna.training.loss import nll
from lacuna.training.recipe import Lora

_BATCH = 8
_PAPER: dict[str, Any] = {
    "epochs": 20,
    "batch_size": 8,
    "gamma": 0.6,
    "alpha": 2,
    "retain_rows": "cross_field",
    "cosine": 0.92,
    "warmup_from_zero": True,
}


class MemFlex(LossMethod):
    """Trains only the LoRA tensors whose forget and retain gradients disagree."""

    version = 1
    presets = {
        "paper": _PAPER | {"lr": 3e-4, "tau": 6e-4},
        "paper_7b": _PAPER | {"lr": 1e-4, "tau": 1e-5},
    }
    space = {"lr": around(2e-3), "gamma": [0.3, 0.6], "cosine": [0.5, 0.92]}
    used_if = {"retain_rows": lambda _: True}  # they also choose the tensors

    lr: PositiveFloat = 2e-3
    gamma: PositiveFloat = 0.6
    alpha: NonNegativeFloat = 10.0
    warmup: Fraction = 0.03
    schedule: Literal["constant", "linear", "cosine"] = "cosine"
    lora: PositiveInt = 8
    cosine: Annotated[float, Field(gt=-1, le=1)] = 0.92
    """A tensor is chosen only if its forget and retain gradients have a lower cosine."""
    tau: NonNegativeFloat = 6e-4
    """A tensor is chosen only if its forget gradient's mean magnitude is above this."""

    # MemFlex alternates forget and retain rows, so each term is half of a step's loss.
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
        return whole(chosen)

    def gradients(self, job: Job) -> list[dict[str, Tensor]]:
        """Return the gradients of each LoRA factor B on the corrupted forget and retain rows."""
        model, lora = copies.duplicate(job.model), self.recipe(job).lora
        assert lora
        factors = {
            name: adapter.b for name, adapter in add_adapters(model, None, lora, job.seed).items()
        }
        rng, both = np.random.default_rng(job.seed), []
        for rows in (job.forget, select_retain_rows(job, self.retain_rows)):
            examples = list(corrupted(job.encode(rows, end=True), len(job.tokenizer), rng))
            sums = {name: torch.zeros_like(b, dtype=torch.float32) for name, b in factors.items()}
            for batch in batched(examples, _BATCH):
                loss = nll(predict(model, batch))
                gradients = torch.autograd.grad(loss, list(factors.values()))
                for total, gradient in zip(sums.values(), gradients, strict=True):
                    total += gradient / len(examples)
            both.append(sums)
        return both


def corrupted(
    examples: Sequence[Example], vocabulary: int, rng: np.random.Generator
) -> Iterator[Example]:
    """Replace up to half of each answer's tokens by random ones, at random positions."""
    for example in examples:
        answer, count = np.array(example.answer), len(example.answer) // 2
        answer[rng.integers(len(answer), size=count)] = rng.integers(vocabulary, size=count)
        yield Example(example.prompt, tuple(answer.tolist()))


def _mean_of_rows(answers: Answers) -> Tensor:
    return answers.row_mean(answers.per_row(answers.nll) / answers.lengths)
