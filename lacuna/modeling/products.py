"""Chooses the fastest way to multiply fp32 matrices on this machine.

On a CPU, PyTorch leaves that to MKL, which uses only half of the vector width of some AMD
processors. oneDNN, which PyTorch also ships, is then twice as fast in the same precision.
"""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from lacuna.common.errors import InputError
from lacuna.distributed.ranks import CPU
from lacuna.modeling import copies
from lacuna.modeling.torch_internals import has_onednn_linear, onednn_linear

_VARIABLE = "LACUNA_MATMUL"
_LEAST_GAIN = 1.5
"""oneDNN must be this much faster, so that noise in the timing does not change a result's bits."""
_LEAST_ROWS, _LEAST_WORK = 4, 1 << 21
"""With fewer rows or multiplications, a call to oneDNN costs more than it saves."""


@cache
def cpu_backend() -> str:
    """Return `onednn` or `default`, as `LACUNA_MATMUL` says or else by timing both."""
    if (chosen := os.environ.get(_VARIABLE)) in ("default", "onednn"):
        return chosen
    if chosen:
        raise InputError(f"{_VARIABLE}: expected default or onednn, got {chosen!r}")
    if not has_onednn_linear():
        return "default"
    tries = [
        (seconds_for_a_product(nn.functional.linear), seconds_for_a_product(onednn_linear))
        for _ in range(8)
    ]
    default, onednn = map(min, zip(*tries, strict=True))
    return "onednn" if default > _LEAST_GAIN * onednn else "default"


def seconds_for_a_product(multiply: Callable[[Tensor, Tensor], Tensor], width: int = 512) -> float:
    """Time the product of two square matrices."""
    matrix = torch.ones(width, width, dtype=torch.float32, device=CPU)
    started = time.thread_time()
    multiply(matrix, matrix)
    return time.thread_time() - started


def use_fastest_products(model: nn.Module) -> None:
    """Make a model's linear layers use oneDNN on the CPU, if that is faster here."""
    if cpu_backend() == "onednn":
        for module in model.modules():
            if type(module) is nn.Linear:
                module.__class__ = _FastestLinear


def linear(states: Tensor, weight: Tensor) -> Tensor:
    """Return `states @ weight.T` for two matrices, by the faster library."""
    large = len(states) >= _LEAST_ROWS and states.numel() * len(weight) >= _LEAST_WORK
    in_fp32 = states.dtype == weight.dtype == torch.float32
    on_cpu = states.is_cpu and not torch.is_autocast_enabled("cpu")
    if large and in_fp32 and on_cpu and cpu_backend() == "onednn":
        return _Linear.apply(states, weight)
    return nn.functional.linear(states, weight)


def run_layer(layer: nn.Linear, multiply: Callable[..., Tensor], states: Tensor) -> Tensor:
    """Return a linear layer's output, by a function that multiplies two matrices as `linear`."""
    output = multiply(states.reshape(-1, layer.in_features), layer.weight)
    output = output if layer.bias is None else output + layer.bias
    return output.view(*states.shape[:-1], layer.out_features)


class _FastestLinear(nn.Linear):
    def forward(self, states: Tensor) -> Tensor:
        if not states.is_cpu:
            return super().forward(states)
        copies.load(self)  # an autograd function would take an offloaded weight's placeholder
        return run_layer(self, linear, states)


class _Linear(torch.autograd.Function):
    """`states @ weight.T`, with both products of the backward pass on oneDNN too."""

    @staticmethod
    def forward(ctx: Any, states: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(states, weight)
        return onednn_linear(states, weight)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (states, weight), (of_states, of_weight) = ctx.saved_tensors, ctx.needs_input_grad
        return (
            _Linear.apply(gradient, weight.T) if of_states else None,
            _Linear.apply(gradient.T, states.T) if of_weight else None,
        )


@contextmanager
def tensor_cores(model: Any) -> Iterator[None]:
    """Let a GPU multiply an fp32 model's matrices in TF32, which has 3 more bits than bf16.

    In plain fp32, an H100 reaches a fifteenth of its rate in bf16.
    """
    matmul = torch.backends.cuda.matmul
    usual = matmul.fp32_precision
    if model.device == CPU or model.dtype != torch.float32 or usual == "tf32":
        yield
        return
    # `allow_tf32` sets `fp32_precision` too. PyTorch raises an error where the two disagree.
    matmul.allow_tf32 = True
    try:
        yield
    finally:
        matmul.allow_tf32 = False
        matmul.fp32_precision = usual
