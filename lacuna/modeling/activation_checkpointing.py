"""Activation checkpointing that works in evaluation mode.

transformers applies its own only in training mode, where dropout would be on.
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
        # No determinism check: ZeRO-3 has released a weight by the time its shape is compared.
        forward = partial(run, block.forward)
        block.forward = partial(checkpoint, forward, use_reentrant=False, determinism_check="none")
        vars(block)["recomputes"] = True
