"""Running a batch with no padding, and with each prefix that rows share computed once.

The rows become a prefix tree, whose nodes go through the model as one sequence. Every layer but
attention treats each position on its own. For attention, the nodes are laid out in rows again.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from lacuna.distributed.ranks import to_device
from lacuna.modeling.masks import find_blocks
from lacuna.modeling.types import CausalLM

FAMILIES = frozenset(
    {"gemma3_text", "gpt2", "gpt_neox", "llama", "olmo", "olmo2", "olmo3", "phi3", "qwen3"}
)
"""The families for which the tests show that packing changes no logit. Others are padded."""
_ATTENTION = "lacuna_packed"


class Packed(Protocol):
    """The input of one forward pass, as a single sequence."""

    tokens: Tensor
    positions: Tensor

    def attend(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, **options: Any
    ) -> Tensor:
        """One layer's attention, from and to [tokens, heads, head size]."""


def unwrap_model(model: CausalLM) -> Any:
    """The model within a DeepSpeed engine, or else the model itself."""
    return getattr(model, "module", model)


def can_pack(model: CausalLM) -> bool:
    return unwrap_model(model).config.get_text_config().model_type in FAMILIES


def prefix_tree(rows: Sequence[Sequence[int]]) -> list[list[int]]:
    """Each row as node numbers. Rows share their nodes for as long as they start alike."""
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
        """From [nodes, heads, head size] to [rows, heads, positions, head size]."""
        return states.index_select(0, self._nodes).unflatten(0, self.shape).transpose(1, 2)

    def attend(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, **options: Any
    ) -> Tensor:
        mask, window, width = None, options.get("sliding_window"), self.shape[1]
        if window and window < width:
            mask = query.new_ones(width, width, dtype=torch.bool).tril().triu(1 - window)
        output = scaled_dot_product_attention(
            self.as_rows(query),
            self.as_rows(key),
            self.as_rows(value),
            attn_mask=mask,
            is_causal=mask is None,
            scale=options.get("scaling"),
            enable_gqa=query.shape[1] != key.shape[1],
        )
        return output.transpose(1, 2).flatten(0, 1).index_select(0, self._cells)


def packed_logits(model: CausalLM, packed: Packed, wanted: Sequence[int] | None = None) -> Tensor:
    """The logits at the `wanted` places of the sequence, or at all of them."""
    plain, device = unwrap_model(model), packed.tokens.device
    with ExitStack() as stack:
        stack.enter_context(packed_attention(plain))
        if wanted is not None:
            stack.enter_context(head_only_at(plain, to_device(wanted, device)))
            last = plain.get_submodule(find_blocks(plain)[-1].rstrip("."))
            # A block that runs again in the backward pass would no longer have these hooks.
            if not getattr(last, "recomputes", False):
                stack.enter_context(_only_at(last.mlp, to_device(np.unique(wanted), device)))
        inputs = {"input_ids": packed.tokens[None], "position_ids": packed.positions[None]}
        return model(**inputs, use_cache=False, packed=packed).logits.squeeze(0)


@contextmanager
def packed_attention(model: CausalLM) -> Iterator[None]:
    """Have a model's attention layers call the `packed` argument of its forward pass."""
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
    states = (each.squeeze(0).transpose(0, 1) for each in (query, key, value))
    return options["packed"].attend(module.layer_idx, *states, **options).unsqueeze(0), None


def head_only_at(model: CausalLM, places: Tensor) -> Any:
    """A context in which the logits are [1, places, vocabulary]. Places count through all rows."""
    return model.get_output_embeddings().register_forward_pre_hook(
        lambda _module, args: _select(args[0], places)
    )


@contextmanager
def _only_at(mlp: nn.Module, places: Tensor) -> Iterator[None]:
    """Run an MLP at some places of a single sequence, and let it output zeros at the others."""
    inputs: list[Tensor] = []

    def before(_module: nn.Module, args: tuple[Tensor, ...]) -> Tensor:
        inputs.append(args[0])
        return _select(args[0], places)

    def after(_module: nn.Module, _args: Any, output: Tensor) -> Tensor:
        return torch.zeros_like(inputs.pop()).index_copy(1, places, output)

    with mlp.register_forward_pre_hook(before), mlp.register_forward_hook(after):
        yield


def _select(states: Tensor, places: Tensor) -> Tensor:
    return states.flatten(0, 1).index_select(0, places).unsqueeze(0)
