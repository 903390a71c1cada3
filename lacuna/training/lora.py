"""Low-rank adapters (LoRA, arXiv 2106.09685). Unlike peft's, they can stay within a mask."""

import math
import zlib
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from lacuna.common.errors import InputError
from lacuna.modeling.families import Architecture, Matrix
from lacuna.modeling.masks import Mask
from lacuna.modeling.types import CausalLM
from lacuna.training.recipe import Lora


def initial_a(name: str, inputs: int, lora: Lora, seed: int, *experts: int) -> Tensor:
    """Return the seeded factor A of a matrix's adapter. B starts at zero."""
    generator = torch.Generator().manual_seed(zlib.crc32(f"{seed} {name}".encode()))
    uniform = torch.rand(*experts, lora.rank, inputs, generator=generator)
    return (2 * uniform - 1) / math.sqrt(inputs)


class Adapter(nn.Module):
    """Changes a matrix by `scale * b @ a`, within a mask. Each expert has its own two factors."""

    inside: Tensor | None

    def __init__(self, name: str, matrix: Matrix, inside: Tensor, lora: Lora, seed: int) -> None:
        super().__init__()
        self.scale, self._transposed = lora.scale, matrix.transposed
        is_whole = bool(inside.all())
        inside = matrix.oriented(inside.expand(matrix.weight.shape))
        *experts, outputs, inputs = inside.shape
        a = initial_a(name, inputs, lora, seed, *experts)
        a = a.to(matrix.weight.device, matrix.weight.dtype)
        self.a = nn.Parameter(a, requires_grad=lora.train_a)
        self.b = nn.Parameter(a.new_zeros(*experts, outputs, lora.rank))
        self.register_buffer("inside", None if is_whole else inside.contiguous().to(a.device))
        self.path = f"{name}_adapter" if experts else name.removesuffix(".weight")
        """The name of this module within the model."""

    def forward(self, matrix: Tensor) -> Tensor:
        return self.merged(matrix, self.a, self.b)

    def merged(self, matrix: Tensor, a: Tensor, b: Tensor) -> Tensor:
        """Return `matrix` plus the change that these factors make."""
        change = b @ a * self.scale
        change = change if self.inside is None else change.where(self.inside, -0.0)  # adds nothing
        return matrix.to(a) + (change.mT if self._transposed else change)


class LinearAdapter(Adapter):
    """Takes the place of the linear layer `base`, and adds the change to its output."""

    base: nn.Module

    def forward(self, x: Tensor) -> Tensor:
        if self.inside is None:
            return self.base(x) + x @ self.a.T @ self.b.T * self.scale
        return self.base(x) + x @ (self.b @ self.a * self.inside).T * self.scale

    def add_to(self, layer: nn.Module, a: Tensor, b: Tensor, dtype: torch.dtype) -> None:
        """Make a plain layer add these factors' change to its output, on top of any earlier one."""
        if self.inside is not None:
            raise ValueError("merge: an adapter within a mask has no low rank, and must be merged")
        a, b = a.to(dtype, copy=True), (b * self.scale).to(dtype)
        if hasattr(layer, "lora_a"):
            a, b = (
                torch.cat([layer.get_buffer("lora_a"), a]),
                torch.cat([layer.get_buffer("lora_b"), b], 1),
            )
        else:
            layer.register_forward_hook(_add_low_rank)
        layer.register_buffer("lora_a", a, persistent=False)
        layer.register_buffer("lora_b", b, persistent=False)


def _add_low_rank(layer: Any, args: tuple[Tensor, ...], output: Tensor) -> Tensor:
    return output + args[0] @ layer.lora_a.T.to(output) @ layer.lora_b.T.to(output)


def _run_experts(experts: nn.Module, *args: Any, **kwargs: Any) -> Any:
    """Run experts on their adapted matrices, since no layer shows what each expert is given."""

    def run() -> Any:
        adapted = {
            name: adapter(getattr(experts, name))
            for name, _ in experts.named_parameters(recurse=False)
            if (adapter := getattr(experts, f"{name}_adapter", None))
        }
        vars(experts).update(adapted)  # hides the parameters, which stay registered
        try:
            return type(experts).forward(experts, *args, **kwargs)
        finally:
            for name in adapted:
                del vars(experts)[name]

    # The backward pass adapts the matrices again, or it would keep a second copy of all experts.
    return checkpoint(run, use_reentrant=False, determinism_check="none")


def add_adapters(model: CausalLM, where: Mask | None, lora: Lora, seed: int) -> dict[str, Adapter]:
    """Freeze `model`, and adapt each attention, MLP and expert matrix with a weight in `where`."""
    model.requires_grad_(False)
    adapters = {}
    for name, matrix in Architecture(model).matrices.items():
        inside = torch.tensor(True) if where is None else where.get(name, torch.tensor(False))
        if not inside.any():
            continue
        if matrix.of_experts:
            adapters[name] = Adapter(name, matrix, inside, lora, seed)
            matrix.layer.forward = partial(_run_experts, matrix.layer)
        else:
            adapters[name] = LinearAdapter(name, matrix, inside, lora, seed)
            adapters[name].base = matrix.layer
        model.set_submodule(adapters[name].path, adapters[name])
    if not adapters:
        raise InputError("lora: the mask holds no weight of an attention or MLP matrix")
    return adapters
