"""Runs a batch without padding, and computes each prefix that rows share only once.

The rows become a prefix tree, whose nodes go through the model as one sequence. Every layer but
attention treats each position on its own. For attention, the nodes are laid out in rows again, or,
where the rows share most of their tokens, each node is masked from all but its ancestors.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention
from torch.utils.checkpoint import checkpoint
from torch.utils.hooks import RemovableHandle

from lacuna.distributed.ranks import CPU, to_device
from lacuna.modeling.families import Architecture, unwrap_model
from lacuna.modeling.types import CausalLM

_ATTENTION = "lacuna_packed"
_COPYING = 64
"""Laying one token out in a row costs about as much as attending to this many keys."""


class Packed(Protocol):
    """The input of one forward pass, as a single sequence."""

    tokens: Tensor
    positions: Tensor

    def attend(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, **options: Any
    ) -> Tensor:
        """Compute one layer's attention. All tensors are [tokens, heads, head size]."""


def block_module(model: CausalLM, block: int) -> nn.Module:
    return unwrap_model(model).get_submodule(Architecture(model).blocks[block].rstrip("."))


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
    """Rows of tokens as the nodes of their prefix tree.

    `pads` may give each row a token that attention ignores, wherever in the row it stands.
    """

    def __init__(
        self, rows: Sequence[Sequence[int]], device: torch.device, pads: Sequence[int | None] = ()
    ) -> None:
        # An ignored token is written as its complement, so that it shares no node with a seen one.
        if any(pad is not None for pad in pads):
            pairs = zip(rows, pads, strict=True)
            rows = [[~token if token == pad else token for token in row] for row, pad in pairs]
        self.paths = prefix_tree(rows)
        self.shape = count, width = len(rows), max(map(len, rows))
        # Padding is on the right, where causal attention never looks, so any node can fill it.
        nodes, marked = np.zeros((2, *self.shape), dtype=np.int64)
        for number, row in enumerate(rows):
            nodes[number, : len(row)], marked[number, : len(row)] = self.paths[number], row
        cells = np.unique(nodes, return_index=True)[1]
        tokens = marked.ravel()[cells]
        self._nodes, self._cells = to_device(nodes.ravel(), device), to_device(cells, device)
        self.tokens = to_device(np.where(tokens < 0, ~tokens, tokens), device)
        self.positions = self._cells % width
        self._seen = to_device(tokens >= 0, device) if tokens.min() < 0 else None
        self._as_tree = len(cells) ** 2 < count * width * (width / 2 + _COPYING)
        self._masks: dict[tuple[int | None, torch.dtype], Tensor | None] = {}

    def as_rows(self, states: Tensor) -> Tensor:
        """Rearrange [nodes, heads, head size] into [rows, heads, positions, head size]."""
        return states.index_select(0, self._nodes).unflatten(0, self.shape).transpose(1, 2)

    def attend(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, **options: Any
    ) -> Tensor:
        window, scale = options.get("sliding_window"), options.get("scaling")
        if (kind := (window, query.dtype)) not in self._masks:
            self._masks[kind] = self._mask(*kind)
        if self._as_tree:
            query, key, value = (states.transpose(0, 1)[None] for states in (query, key, value))
            return _attend(query, key, value, self._masks[kind], scale).squeeze(0).transpose(0, 1)
        query, key, value = map(self.as_rows, (query, key, value))
        output = _attend(query, key, value, self._masks[kind], scale)
        return output.transpose(1, 2).flatten(0, 1).index_select(0, self._cells)

    def _mask(self, window: int | None, dtype: torch.dtype) -> Tensor | None:
        """Return what is added to the attention scores, or None for plain causal attention."""
        width, device = self.shape[1], self.tokens.device
        reach, nodes = min(window or width, width), self._nodes.view(self.shape)
        if not self._as_tree and reach == width and self._seen is None:
            return None
        positions = self.positions if self._as_tree else torch.arange(width, device=device)
        distance = positions[:, None] - positions
        allowed = (distance >= 0) & (distance < reach)
        if self._as_tree:
            ancestors = nodes[self._cells // width][:, positions]
            allowed = allowed & (ancestors == torch.arange(len(positions), device=device))
        if self._seen is not None:
            allowed = allowed & (self._seen if self._as_tree else self._seen[nodes][:, None, None])
        return torch.zeros_like(allowed, dtype=dtype).masked_fill(~allowed, -torch.inf)


def _attend(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float | None
) -> Tensor:
    # On a GPU only the flash kernel takes grouped heads, and it takes neither a mask nor fp32.
    # PyTorch would fall back to a kernel that stores every score.
    group = query.shape[1] // key.shape[1]
    if group > 1 and query.device != CPU and (mask is not None or query.dtype == torch.float32):
        key, value = (states.repeat_interleave(group, 1) for states in (key, value))
    grouped = query.shape[1] != key.shape[1]
    return scaled_dot_product_attention(
        query, key, value, mask, is_causal=mask is None, scale=scale, enable_gqa=grouped
    )


def packed_logits(model: CausalLM, packed: Packed, wanted: Sequence[int] | None = None) -> Tensor:
    """Return the logits at the `wanted` positions of the sequence, or at all of them."""
    plain, device = unwrap_model(model), packed.tokens.device
    inputs = {"input_ids": packed.tokens[None], "position_ids": packed.positions[None]}
    run = partial(model, **inputs, use_cache=False, packed=packed)
    with packed_attention(plain), ExitStack() as stack:
        if wanted is None:
            return run().logits.squeeze(0)
        distinct, places = np.unique(wanted, return_inverse=True)
        # Where many rows predict from the same nodes, copying logits beats computing them again.
        copied = len(distinct) < 0.9 * len(wanted)
        positions = to_device(distinct, device)
        in_head = positions if copied else to_device(wanted, device)
        stack.enter_context(logits_only_at(plain, in_head))
        last = block_module(plain, -1)
        # Activation checkpointing reruns a block after these hooks have been removed.
        if not getattr(last, "recomputes", False):
            stack.enter_context(_mlp_only_at(last.get_submodule("mlp"), positions))
        logits = run().logits.squeeze(0)
    return logits.index_select(0, to_device(places, device)) if copied else logits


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


def enable_activation_checkpointing(model: CausalLM) -> None:
    """Rerun each block in the backward pass, with the attention that it had in the forward pass.

    transformers applies its own checkpointing only in training mode, where dropout would be on.
    """

    def run(forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with packed_attention(model) if "packed" in kwargs else nullcontext():
            return forward(*args, **kwargs)

    for prefix in Architecture(model).blocks:
        block = model.get_submodule(prefix.rstrip("."))
        # No determinism check: ZeRO-3 has released a weight by the time its shape is compared.
        forward = partial(run, block.forward)
        block.forward = partial(checkpoint, forward, use_reentrant=False, determinism_check="none")
        vars(block)["recomputes"] = True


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
        return output.new_zeros(inputs.pop().shape).index_copy(1, positions, output)

    with mlp.register_forward_pre_hook(before), mlp.register_forward_hook(after):
        yield


def _select(states: Tensor, positions: Tensor) -> Tensor:
    return states.flatten(0, 1).index_select(0, positions).unsqueeze(0)
