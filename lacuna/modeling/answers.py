"""A model's teacher-forced predictions at the answer tokens of a batch."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lacuna.distributed.ranks import to_device
from lacuna.modeling import packing
from lacuna.modeling.encoding import Example
from lacuna.modeling.families import Architecture, can_pack, is_tested, unwrap_model
from lacuna.modeling.products import tensor_cores
from lacuna.modeling.types import CausalLM


@dataclass(frozen=True)
class Answers:
    """A model's predictions for the answer tokens of one slice of a batch.

    The tokens of all rows are concatenated. `token_mean` and `row_mean` divide by the counts of the
    whole batch, so the slices of all ranks and micro-batches add up to the true mean.

    Example:
        >>> def capped_nll(answers: lacuna.Answers):
        ...     return answers.token_mean(answers.nll.clamp(max=4))
        >>> term = lacuna.Term(job.encode(job.forget), batch_size=4, value=capped_nll)
        >>> job.fit(job.model, [term], lacuna.Recipe(lr=1e-4, steps=2))
    """

    examples: Sequence[Example]
    """The rows of this slice."""
    logits: Tensor
    """The fp32 logits, as [tokens, vocabulary]."""
    batch: Sequence[Example]
    """The whole batch, of which `examples` is a slice."""
    rivals: "Answers | None" = None
    """The predictions for the examples' `rival` rows, if they have any."""
    states: Tensor | None = None
    """The output of the block that the loss term asked for, as [tokens, hidden]."""

    @cached_property
    def targets(self) -> Tensor:
        """The true token at each answer position."""
        tokens = [token for example in self.examples for token in example.answer]
        return to_device(tokens, self.logits.device)

    @cached_property
    def lengths(self) -> Tensor:
        """The number of answer tokens in each row."""
        return to_device([len(example.answer) for example in self.examples], self.logits.device)

    @cached_property
    def nll(self) -> Tensor:
        """The negative log-likelihood of each answer token."""
        return torch.nn.functional.cross_entropy(self.logits, self.targets, reduction="none")

    @cached_property
    def hits(self) -> Tensor:
        """Whether each answer token is the model's first choice."""
        return likeliest(self.logits) == self.targets

    def per_row(self, values: Tensor) -> Tensor:
        """Sum a value per token into a value per row."""
        parts = values.split([len(example.answer) for example in self.examples])
        return torch.stack([part.sum() for part in parts])

    def token_mean(self, values: Tensor) -> Tensor:
        """Return this slice's part of the mean over the whole batch's answer tokens."""
        return values.sum() / sum(len(example.answer) for example in self.batch)

    def row_mean(self, values: Tensor) -> Tensor:
        """Return this slice's part of the mean over the whole batch's rows."""
        return values.sum() / len(self.batch)

    def kl_from(self, teacher: "Answers") -> Tensor:
        """Return KL(teacher || this model) for each token."""
        own, other = self.logits.log_softmax(-1), teacher.logits.log_softmax(-1)
        return torch.nn.functional.kl_div(own, other, reduction="none", log_target=True).sum(-1)

    def under(self, model: CausalLM, block: int | None = None) -> "Answers":
        """Return another model's predictions for the same rows, without gradients."""
        with torch.no_grad():
            logits, states = forward(model, self.examples, block)
        return Answers(self.examples, logits, self.batch, states=states)


def likeliest(logits: Tensor) -> Tensor:
    """Return each row's likeliest token. On a CPU, NumPy finds it much faster than PyTorch."""
    if logits.is_cpu and logits.dtype == torch.float32:
        return torch.from_numpy(logits.detach().numpy().argmax(-1))
    return logits.argmax(-1)


def predict(model: CausalLM, examples: Sequence[Example], *, padded: bool = False) -> Answers:
    """Run `examples` as one batch. With `padded`, forward hooks see one row for each example."""
    return Answers(examples, forward(model, examples, padded=padded)[0], examples)


def pad(examples: Sequence[Example], device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """Return the padded token ids, the positions that predict an answer, and the real ones.

    Positions index the flattened batch. Padding is on the right, where causal attention never
    looks, so no attention mask is needed.
    """
    inputs = [example.inputs for example in examples]
    ids = np.zeros((len(inputs), max(map(len, inputs))), dtype=np.int64)
    positions = []
    for row, tokens in enumerate(inputs):
        ids[row, : len(tokens)] = tokens
        positions.append(range(row * ids.shape[1], row * ids.shape[1] + len(tokens)))
    predicting, real = _predicting_positions(examples, positions), [*chain(*positions)]
    return to_device(ids, device), to_device(predicting, device), to_device(real, device)


def _predicting_positions(examples: Sequence[Example], paths: Sequence[Sequence[int]]) -> list[int]:
    """Select the positions of each example's inputs that predict an answer token."""
    pairs = zip(examples, paths, strict=True)
    return [position for example, path in pairs for position in path[len(example.prompt) - 1 :]]


@contextmanager
def _own_frequencies(model: CausalLM, examples: Sequence[Example]) -> Iterator[None]:
    """Give each row of a padded batch the rotary frequencies that it would have alone.

    Under longrope and dynamic NTK scaling, transformers chooses them by the batch's longest row.
    """
    architecture, lengths = Architecture(model), [len(example.inputs) for example in examples]

    def by_row(forward: Any, states: Tensor, position_ids: Tensor, *more: Any, **named: Any) -> Any:
        rows, positions = [], position_ids[..., :1, :]
        for length in lengths:
            forward(states, positions * 0, *more, **named)  # dynamic scaling forgets the last row
            rows.append(forward(states, positions.clamp(max=length - 1), *more, **named))
        if isinstance(rows[0], Tensor):
            return torch.cat(rows)
        return tuple(map(torch.cat, zip(*rows, strict=True)))

    with ExitStack() as undo:
        if max(lengths) > architecture.steady_length:
            for _, module in architecture.modules():
                if type(module).__name__.endswith("RotaryEmbedding"):
                    module.forward = partial(by_row, module.forward)
                    undo.callback(delattr, module, "forward")
        yield


def run_blocks(model: CausalLM, examples: Sequence[Example]) -> None:
    """Run a padded batch without the head, so that forward hooks see it."""
    with _own_frequencies(model, examples):
        model.base_model(input_ids=pad(examples, model.device)[0], use_cache=False)


def forward(
    model: CausalLM, examples: Sequence[Example], block: int | None = None, *, padded: bool = False
) -> tuple[Tensor, Tensor | None]:
    """Return the logits that predict each answer token, and `block`'s output there."""
    plain = unwrap_model(model)
    packs = not padded and can_pack(model, max(len(example.inputs) for example in examples))
    with packing.block_outputs(model, block) as outputs, tensor_cores(plain):
        if not packs:
            masked = any(example.pad is not None for example in examples)
            ids, wanted, _ = pad(examples, plain.device)
            pads = [[-1 if example.pad is None else example.pad] for example in examples]
            mask = {"attention_mask": ids != to_device(pads, plain.device)} if masked else {}
            head = packing.logits_only_at(plain, wanted) if is_tested(model) else None
            with _own_frequencies(model, examples), head or nullcontext():
                logits = model(input_ids=ids, use_cache=False, **mask).logits.flatten(0, 1)
            logits = logits if head else logits.index_select(0, wanted)
        else:
            rows, ignored = [e.inputs for e in examples], [e.pad for e in examples]
            packed = packing.PackedRows(rows, plain.device, ignored)
            positions = _predicting_positions(examples, packed.paths)
            logits = packing.packed_logits(model, packed, positions)
            wanted = to_device(positions, plain.device)
    states = outputs[0].flatten(0, 1).index_select(0, wanted).float() if outputs else None
    return logits.float(), states
