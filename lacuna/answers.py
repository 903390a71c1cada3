"""A model's teacher-forced predictions at the answer tokens of a batch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lacuna.encoding import Example
from lacuna.shortcuts import logits_only_at


@dataclass(frozen=True)
class Answers:
    """One slice of a batch, with the answer tokens of its rows laid end to end.

    `token_mean` and `row_mean` divide by the counts of the whole batch. The slices of all ranks
    and micro-batches therefore add up to the true mean, however the batch was cut.
    """

    examples: Sequence[Example]
    logits: Tensor
    """[tokens, vocabulary], fp32."""
    batch: Sequence[Example]
    """The whole batch, of which `examples` is a slice."""

    @cached_property
    def targets(self) -> Tensor:
        tokens = [token for example in self.examples for token in example.answer]
        return torch.tensor(tokens, device=self.logits.device)

    @cached_property
    def lengths(self) -> Tensor:
        """Answer tokens per row."""
        return torch.tensor([len(each.answer) for each in self.examples], device=self.logits.device)

    @cached_property
    def nll(self) -> Tensor:
        """Minus the log-probability of each answer token."""
        return torch.nn.functional.cross_entropy(self.logits, self.targets, reduction="none")

    def per_row(self, values: Tensor) -> Tensor:
        """Sum a value per token into a value per row."""
        return torch.stack([part.sum() for part in values.split(self.lengths.tolist())])

    def token_mean(self, values: Tensor) -> Tensor:
        return values.sum() / sum(len(each.answer) for each in self.batch)

    def row_mean(self, values: Tensor) -> Tensor:
        return values.sum() / len(self.batch)

    def under(self, model: Any) -> "Answers":
        """The same rows as another model predicts them, without gradients."""
        with torch.no_grad():
            return replace(self, logits=answer_logits(model, self.examples))


def predict(model: Any, examples: Sequence[Example]) -> Answers:
    """Run `examples` as one whole batch."""
    return Answers(examples, answer_logits(model, examples), examples)


def answer_logits(model: Any, examples: Sequence[Example]) -> Tensor:
    """The logits that predict each answer token, as [tokens, vocabulary]."""
    inputs = [each.prompt + each.answer[:-1] for each in examples]
    ids = np.zeros((len(inputs), max(map(len, inputs))), dtype=np.int64)
    for row, tokens in enumerate(inputs):
        ids[row, : len(tokens)] = tokens
    columns = torch.arange(ids.shape[1], device=model.device)
    spans = [[len(each.prompt) - 1, len(each.prompt + each.answer) - 1] for each in examples]
    starts, ends = torch.tensor(spans, device=model.device).split(1, dim=1)
    real = columns < ends
    with logits_only_at(model, real & (columns >= starts), real):
        # Padding is on the right, where causal attention never looks, so it needs no mask.
        output = model(input_ids=torch.from_numpy(ids).to(model.device), use_cache=False)
    return output.logits.squeeze(0).float()
