"""Reads and changes the hidden states of a model's blocks."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from lacuna.modeling.answers import forward, pad, run_blocks
from lacuna.modeling.encoding import Example
from lacuna.modeling.packing import block_module, states_of
from lacuna.modeling.types import CausalLM

Edit = Callable[[Tensor], Tensor]


def block_count(model: CausalLM) -> int:
    return model.config.get_text_config().num_hidden_layers


@contextmanager
def edited(model: CausalLM, edits: Mapping[int, Edit]) -> Iterator[None]:
    """Pass the output of some blocks through a function each."""

    def hook(edit: Edit, _module: Any, _inputs: Any, output: Any) -> Any:
        states = edit(states_of(output))
        return (states, *output[1:]) if isinstance(output, tuple) else states

    with ExitStack() as stack:
        for block, edit in edits.items():
            stack.enter_context(
                block_module(model, block).register_forward_hook(partial(hook, edit))
            )
        yield


@torch.no_grad()
def answer_states(model: CausalLM, examples: Sequence[Example], blocks: Sequence[int]) -> Tensor:
    """Return the outputs at the positions that predict an answer, as [blocks, tokens, hidden]."""
    positions, kept = pad(examples, model.device)[1], {}

    def keep(block: int, states: Tensor) -> Tensor:
        kept[block] = states.flatten(0, 1).index_select(0, positions)
        return states

    with edited(model, {block: partial(keep, block) for block in blocks}):
        forward(model, examples, padded=True)
    return torch.stack([kept[block] for block in blocks]).cpu()


@torch.no_grad()
def inputs_of(
    model: CausalLM, matrices: Iterable[str], examples: Sequence[Example]
) -> dict[str, Tensor]:
    """Return the input of each linear layer's matrix, as [rows, positions, inputs]."""
    inputs: dict[str, Tensor] = {}

    def keep(name: str, _layer: Any, args: tuple[Tensor, ...]) -> None:
        inputs[name] = args[0].reshape(len(examples), -1, args[0].shape[-1])

    with ExitStack() as hooks:
        for name in matrices:
            layer = model.get_submodule(name.removesuffix(".weight"))
            hooks.enter_context(layer.register_forward_pre_hook(partial(keep, name)))
        run_blocks(model, examples)
    return inputs


@torch.no_grad()
def patched_logits(
    model: CausalLM, examples: Sequence[Example], block: int, states: Tensor
) -> Tensor:
    """Return the answers' logits with `states` in place of a block's output at their positions."""
    positions = pad(examples, model.device)[1]

    def patch(own: Tensor) -> Tensor:
        return own.flatten(0, 1).index_copy(0, positions, states.to(own)).view_as(own)

    with edited(model, {block: patch}):
        return forward(model, examples, padded=True)[0]


@torch.no_grad()
def head_logits(model: CausalLM, states: Tensor) -> Tensor:
    """Pass states, as [tokens, hidden], through the model's final norm and head."""
    # One token runs through the blocks, and `states` replace its output. That needs no knowledge
    # of what a model family calls its last norm, or of how it scales its logits.
    token = torch.zeros(1, 1, dtype=torch.long, device=model.device)
    with edited(model, {-1: lambda own: states.to(own)[:, None]}):
        return model(input_ids=token, use_cache=False).logits.flatten(0, 1).float()
