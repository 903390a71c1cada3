"""What a model's matrices read."""

from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor

from lacuna.modeling.types import CausalLM


def layer_of(model: CausalLM, matrix: str) -> Any:
    return model.get_submodule(matrix.removesuffix(".weight"))


@torch.no_grad()
def inputs_of(model: CausalLM, matrices: Iterable[str], ids: Tensor) -> dict[str, Tensor]:
    """Each matrix's input, as [rows, positions, inputs]."""
    found: dict[str, Tensor] = {}

    def note(name: str, _layer: Any, args: tuple[Tensor, ...]) -> None:
        found[name] = args[0]

    with ExitStack() as hooks:
        for name in matrices:
            hooks.enter_context(
                layer_of(model, name).register_forward_pre_hook(partial(note, name))
            )
        model.base_model(input_ids=ids, use_cache=False)
    return found
