"""Runs a batch without padding, and computes each prefix that rows share only once.

The rows become a prefix tree, whose nodes go through the model as one sequence. Every layer but
attention treats each position on its own. For attention, the nodes are laid out in rows again.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention
from torch.utils.hooks import RemovableHandle

from lacuna.distributed.ranks import to_device
from lacuna.modeling.families import unwrap_model
from lacuna.modeling.masks import find_blocks
from lacuna.modeling.types import CausalLM

_ATTENTION = "lacuna_packed"


class Packed(Protocol):
    """The input of one forward pass, as a single sequence."""

    tokens: Tensor
    positions: Tensor

    def attend(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, **options: Any
    ) -> Tensor:
        """Compute one layer's attention. All tensors are [tokens, heads, head size]."""


def block_module(model: CausalLM, block: int) -> nn.Module:
    plain = unwrap_model(model)
    return plain.get_submodule(find_blocks(plain)[block].rstrip("."))


def states_of(output: Any) -> Tensor:
    """Return a block's hidden states, which some model families wrap in a tuple."""
    return output[0] if isinstance(output, tuple) else output


@contextmanager
def block_outputs(model: CausalLM, block: int | None) -> Iterator[list[Tensor]]:
    """Yield a list that collects a block's hidden states from each forward pass."""
    outputs: list[Tensor] = []
    hook = None if block is None else block_module(model, block).register_forward_hook
    with hook(lambda *call: outputs.append(states_of(call[2]))) if hook else nullcontext():
        yield outputs


def prefix_tree(rows: Sequence[Sequence[int]]) -> list[list[int]]:
    """Return each row as node numbers. Rows share the nodes of their common prefix."""
    nodes: dict[tuple[int, int], int] = {}
    paths = []
    for row in rows:
        node = -1
        paths.append([node := nodes.setdefault((node, token), len(nodes)) for token in row])
    return paths


class PackedRows:
    """Rows of tokens as the nodes of their prefix tree."""

    def __init__(self, rows: Sequence[Sequence[int]], device: torch.device) -> None:
        self.paths = prefix_tree(rows)
        self.shape = len(rows), max(map(len, rows))
        # Padding is on the right, where causal attention never looks, so any node can fill it.
        nodes, tokens = np.zeros((2, *self.shape), dtype=np.int64)
        for number, row in enumerate(rows):
            nodes[number, : len(row)], tokens[number, : len(row)] = self.paths[number], row
        cells = np.unique(nodes, return_index=True)[1]
        self._nodes, self._cells = to_device(nodes.ravel(), device), to_device(cells, device)
        self.tokens = to_device(tokens.ravel()[cells], device)
        self.positions = self._cells % self.shape[1]

    def as_rows(self, states: Tensor) -> Tensor:
        """Rearrange [nodes, heads, head size] into [rows, heads, positions, head size]."""
        return states.index_select(0, self._nodes).unflatten(0, self.shape).transpose(1, 2)

    def attend(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, **options: Any
    ) -> Tensor:
        mask, window, width = None, options.get("sliding_window"), self.shape[1]
        if window and window < width:
            mask = query.new_ones(width, width, dtype=torch.bool).tril().triu(1 - window)
        grouped, scale = query.shape[1] != key.shape[1], options.get("scaling")
        query, key, value = map(self.as_rows, (query, key, value))
        output = scaled_dot_product_attention(
            query, key, value, mask, is_causal=mask is None, scale=scale, enable_gqa=grouped
        )
        return output.transpose(1, 2).flatten(0, 1).index_select(0, self._cells)


def packed_logits(model: CausalLM, packed: Packed, wanted: Sequence[int] | None = None) -> Tensor:
    """Return the logits at the `wanted` positions of the sequence, or at all of them."""
    plain, device = unwrap_model(model), packed.tokens.device
    with ExitStack() as stack:
        stack.enter_context(packed_attention(plain))
        if wanted is not None:
            stack.enter_context(logits_only_at(plain, to_device(wanted, device)))
            last = block_module(plain, -1)
            # Activation checkpointing reruns a block after these hooks have been removed.
            if not getattr(last, "recomputes", False):
                positions = to_device(np.unique(wanted), device)
                stack.enter_context(_mlp_only_at(last.get_submodule("mlp"), positions))
        inputs = {"input_ids": packed.tokens[None], "position_ids": packed.positions[None]}
        return model(**inputs, use_cache=False, packed=packed).logits.squeeze(0)


@contextmanager
def packed_attention(model: CausalLM) -> Iterator[None]:
    """Route a model's attention layers to the `packed` argument of its forward pass."""
    from transformers import AttentionInterface

    AttentionInterface.register(_ATTENTION, _attention)
    config = model.config.get_text_config()
    usual, config._attn_implementation = config._attn_implementation, _ATTENTION
    try:
        yield
    finally:
        config._attn_implementation = usual


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, _mask: None, **options: Any
) -> tuple[Tensor, None]:
    states = (states.squeeze(0).transpose(0, 1) for states in (query, key, value))
    return options["packed"].attend(module.layer_idx, *states, **options).unsqueeze(0), None


def logits_only_at(model: CausalLM, positions: Tensor) -> RemovableHandle:
    """Return a context in which the head runs only at these positions of the flat batch."""
    head = model.get_output_embeddings()
    return head.register_forward_pre_hook(lambda _module, args: _select(args[0], positions))


@contextmanager
def _mlp_only_at(mlp: nn.Module, positions: Tensor) -> Iterator[None]:
    """Run an MLP at some positions of a single sequence, and output zeros at the others."""
    inputs: list[Tensor] = []

    def before(_module: nn.Module, args: tuple[Tensor, ...]) -> Tensor:
        inputs.append(args[0])
        return _select(args[0], positions)

    def after(_module: nn.Module, _args: Any, output: Tensor) -> Tensor:
        return torch.zeros_like(inputs.pop()).index_copy(1, positions, output)

    with mlp.register_forward_pre_hook(before), mlp.register_forward_hook(after):
        yield


def _select(states: Tensor, positions: Tensor) -> Tensor:
    return states.flatten(0, 1).index_select(0, positions).unsqueeze(0)
