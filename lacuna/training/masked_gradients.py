"""Computes only the part of a gradient that its mask keeps.

A mask of neurons or heads holds whole rows or columns of a matrix. Their gradient is a much smaller
product than the whole matrix's, and is added straight to the weight's `grad`. No hook of ZeRO's
sees that, so this serves one rank at stage 0.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from lacuna.modeling.masks import Mask
from lacuna.modeling.products import linear, run_layer
from lacuna.modeling.types import CausalLM

Check = Callable[[Tensor], None]


class MaskedGradients:
    """Narrows the backward passes of a model's trained `weights` to one mask."""

    def __init__(
        self, model: CausalLM, weights: Mapping[str, Tensor], mask: Mask, check: Check
    ) -> None:
        inside_any = weights.keys() & mask.keys()
        # A backward pass needs some weight, even if the mask then leaves none of its gradient.
        self._frozen = [w for name, w in weights.items() if inside_any and name not in mask]
        self._forwards: dict[nn.Module, Callable[[Tensor], Tensor]] = {}
        for name in inside_any:
            layer = model.get_submodule(name.rpartition(".")[0])
            if isinstance(layer, nn.Linear) and layer.weight is weights[name]:
                inside = mask[name].expand(layer.weight.shape)
                if part := _rows_or_columns(inside):
                    self._forwards[layer] = partial(_forward, layer, *part, check)

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Narrow the forward and the backward pass within the block."""
        with ExitStack() as undo:
            for weight in self._frozen:
                undo.callback(weight.requires_grad_(False).requires_grad_)
            for layer, forward in self._forwards.items():
                vars(layer)["forward"] = forward
                undo.callback(vars(layer).pop, "forward")
            yield


def _rows_or_columns(inside: Tensor) -> tuple[int, Tensor] | None:
    """Return the axis and the indices of a mask that is at most half of the rows or columns."""
    for axis in (0, 1):
        chosen = inside.any(1 - axis)
        if torch.equal(chosen, inside.all(1 - axis)) and 2 * chosen.sum() <= len(chosen):
            return axis, chosen.nonzero().squeeze(1)
    return None


def _forward(layer: nn.Linear, axis: int, indices: Tensor, check: Check, states: Tensor) -> Tensor:
    return run_layer(layer, lambda *both: _Linear.apply(*both, axis, indices, check), states)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, states: Tensor, weight: Tensor, *part: Any) -> Tensor:
        ctx.save_for_backward(states)
        ctx.weight, ctx.part = weight, part
        return linear(states, weight)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (states,), weight, (axis, indices, check) = ctx.saved_tensors, ctx.weight, ctx.part
        factors = [gradient, states]
        factors[axis] = factors[axis].index_select(1, indices)
        check(part := linear(factors[0].T, factors[1].T))
        if weight.grad is None:
            weight.grad = torch.zeros_like(weight)
        weight.grad.index_add_(axis, indices, part)
        return linear(gradient, weight.T) if ctx.needs_input_grad[0] else None, *[None] * 4
