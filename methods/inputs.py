"""Captures the inputs of a model's linear layers."""

from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor, nn

from lacuna.modeling.types import CausalLM


def layer_of(model: CausalLM, matrix: str) -> nn.Linear:
    return cast(nn.Linear, model.get_submodule(matrix.removesuffix(".weight")))


@torch.no_grad()
def inputs_of(model: CausalLM, matrices: Iterable[str], ids: Tensor) -> dict[str, Tensor]:
    """Return each matrix's input, as [rows, positions, inputs]."""
    inputs: dict[str, Tensor] = {}

    def capture(name: str, _layer: Any, args: tuple[Tensor, ...]) -> None:
        inputs[name] = args[0]

    with ExitStack() as hooks:
        for name in matrices:
            layer = layer_of(model, name)
            hooks.enter_context(layer.register_forward_pre_hook(partial(capture, name)))
        model.base_model(input_ids=ids, use_cache=False)
    return inputs
