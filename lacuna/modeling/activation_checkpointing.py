"""Activation checkpointing: a block's activations are worked out again in the backward pass.

transformers has its own, but only in training mode, where dropout would be on.
"""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

from torch.utils.checkpoint import checkpoint

from lacuna.modeling.masks import find_blocks
from lacuna.modeling.packing import packed_attention
from lacuna.modeling.types import CausalLM


def enable_activation_checkpointing(model: CausalLM) -> None:
    def run(forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with packed_attention(model) if "packed" in kwargs else nullcontext():
            return forward(*args, **kwargs)

    for prefix in find_blocks(model):
        block = model.get_submodule(prefix.rstrip("."))
        # ZeRO-3 has emptied a weight again by the time that its shape would be compared.
        block.forward = partial(
            checkpoint, partial(run, block.forward), use_reentrant=False, determinism_check="none"
        )
        block.recomputes = True
