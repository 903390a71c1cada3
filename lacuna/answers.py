"""A model's teacher-forced predictions at the answer tokens of a batch."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lacuna.encoding import Example
from lacuna.masks import find_blocks
from lacuna.models import on_device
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
    rivals: "Answers | None" = None
    """The same for the examples' rivals, if they have any."""
    states: Tensor | None = None
    """[tokens, hidden]: the output of the block that the loss asked for."""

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

    def under(self, model: Any, block: int | None = None) -> "Answers":
        """The same rows as another model predicts them, without gradients."""
        with torch.no_grad():
            logits, states = forward(model, self.examples, block)
        return Answers(self.examples, logits, self.batch, states=states)


def predict(model: Any, examples: Sequence[Example]) -> Answers:
    """Run `examples` as one whole batch."""
    return Answers(examples, forward(model, examples)[0], examples)


def pack(examples: Sequence[Example], device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """A batch's tokens, the positions that predict an answer token, and those that are no padding.

    Padding is on the right, where causal attention never looks, so it needs no attention mask.
    """
    inputs = [each.prompt + each.answer[:-1] for each in examples]
    ids = np.zeros((len(inputs), max(map(len, inputs))), dtype=np.int64)
    for row, tokens in enumerate(inputs):
        ids[row, : len(tokens)] = tokens
    columns = torch.arange(ids.shape[1], device=device)
    spans = [[len(each.prompt) - 1, len(each.prompt + each.answer) - 1] for each in examples]
    starts, ends = torch.tensor(spans, device=device).split(1, dim=1)
    real = columns < ends
    return torch.from_numpy(ids).to(device), real & (columns >= starts), real


def block_module(model: Any, block: int) -> Any:
    plain = getattr(model, "module", model)  # within a DeepSpeed engine
    return plain.get_submodule(find_blocks(plain)[block].rstrip("."))


def states_of(output: Any) -> Tensor:
    """A block's hidden states, which some families return in a tuple."""
    return output[0] if isinstance(output, tuple) else output


def forward(
    model: Any, examples: Sequence[Example], block: int | None = None
) -> tuple[Tensor, Tensor | None]:
    """The logits that predict each answer token, and that block's output at the same positions."""
    ids, wanted, real = pack(examples, on_device(model).device)
    states: list[Tensor] = []
    with ExitStack() as hooks:
        hooks.enter_context(logits_only_at(model, wanted, real))
        if block is not None:
            hooks.enter_context(
                block_module(model, block).register_forward_hook(
                    lambda _module, _args, output: states.append(states_of(output)[wanted].float())
                )
            )
        logits = model(input_ids=ids, use_cache=False).logits.squeeze(0).float()
    return logits, states[0] if states else None
