"""A model's teacher-forced predictions at the answer tokens of a batch."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lacuna.distributed.ranks import to_device
from lacuna.modeling.encoding import Example
from lacuna.modeling.masks import find_blocks
from lacuna.modeling.packing import PackedRows, can_pack, head_only_at, packed_logits, unwrap_model
from lacuna.modeling.types import CausalLM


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
        return to_device(tokens, self.logits.device)

    @cached_property
    def lengths(self) -> Tensor:
        """Answer tokens per row."""
        return to_device([len(each.answer) for each in self.examples], self.logits.device)

    @cached_property
    def nll(self) -> Tensor:
        """Minus the log-probability of each answer token."""
        return torch.nn.functional.cross_entropy(self.logits, self.targets, reduction="none")

    def per_row(self, values: Tensor) -> Tensor:
        """Sum a value per token into a value per row."""
        parts = values.split([len(each.answer) for each in self.examples])
        return torch.stack([part.sum() for part in parts])

    def token_mean(self, values: Tensor) -> Tensor:
        return values.sum() / sum(len(each.answer) for each in self.batch)

    def row_mean(self, values: Tensor) -> Tensor:
        return values.sum() / len(self.batch)

    def under(self, model: CausalLM, block: int | None = None) -> "Answers":
        """The same rows as another model predicts them, without gradients."""
        with torch.no_grad():
            logits, states = forward(model, self.examples, block)
        return Answers(self.examples, logits, self.batch, states=states)


def predict(model: CausalLM, examples: Sequence[Example], *, padded: bool = False) -> Answers:
    """Run `examples` as one whole batch. With `padded`, hooks on the model see one row for each."""
    return Answers(examples, forward(model, examples, padded=padded)[0], examples)


def pad(examples: Sequence[Example], device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """A batch's tokens, the places that predict an answer token, and those that are no padding.

    Places count through all rows. Padding is on the right, where causal attention never looks, so
    it needs no attention mask.
    """
    inputs = [each.inputs for each in examples]
    ids = np.zeros((len(inputs), max(map(len, inputs))), dtype=np.int64)
    paths = []
    for row, tokens in enumerate(inputs):
        ids[row, : len(tokens)] = tokens
        paths.append(range(row * ids.shape[1], row * ids.shape[1] + len(tokens)))
    wanted, real = _before_answers(examples, paths), [place for path in paths for place in path]
    return to_device(ids, device), to_device(wanted, device), to_device(real, device)


def _before_answers(examples: Sequence[Example], paths: Sequence[Sequence[int]]) -> list[int]:
    """Of the places of each example's inputs, those that predict an answer token."""
    pairs = zip(examples, paths, strict=True)
    return [place for each, path in pairs for place in path[len(each.prompt) - 1 :]]


def block_module(model: CausalLM, block: int) -> Any:
    plain = unwrap_model(model)
    return plain.get_submodule(find_blocks(plain)[block].rstrip("."))


def states_of(output: Any) -> Tensor:
    """A block's hidden states, which some families return in a tuple."""
    return output[0] if isinstance(output, tuple) else output


def forward(
    model: CausalLM, examples: Sequence[Example], block: int | None = None, *, padded: bool = False
) -> tuple[Tensor, Tensor | None]:
    """The logits that predict each answer token, and that block's output at the same positions."""
    device, outputs = unwrap_model(model).device, []
    with ExitStack() as hooks:
        if block is not None:
            hooks.enter_context(
                block_module(model, block).register_forward_hook(
                    lambda _module, _args, output: outputs.append(states_of(output))
                )
            )
        if padded or not can_pack(model):
            ids, wanted, _ = pad(examples, device)
            with head_only_at(unwrap_model(model), wanted):
                logits = model(input_ids=ids, use_cache=False).logits.squeeze(0)
        else:
            packed = PackedRows([each.inputs for each in examples], device)
            places = _before_answers(examples, packed.paths)
            logits, wanted = packed_logits(model, packed, places), to_device(places, device)
    states = outputs[0].flatten(0, 1).index_select(0, wanted).float() if outputs else None
    return logits.float(), states
