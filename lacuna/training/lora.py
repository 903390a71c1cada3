"""Low-rank adapters (LoRA, arXiv 2106.09685). Unlike peft's, they can stay within a mask."""

import math
import zlib
from typing import Any

import torch
from torch import Tensor, nn

from lacuna.common.errors import InputError
from lacuna.modeling.masks import Mask, block_matrices, is_transposed
from lacuna.modeling.types import CausalLM
from lacuna.training.recipe import Lora


def initial_a(name: str, inputs: int, lora: Lora, seed: int) -> Tensor:
    """Return the seeded factor A of a matrix's adapter. B starts at zero."""
    generator = torch.Generator().manual_seed(zlib.crc32(f"{seed} {name}".encode()))
    return (2 * torch.rand(lora.rank, inputs, generator=generator) - 1) / math.sqrt(inputs)


class Adapter(nn.Module):
    """A linear layer whose matrix is changed by `scale * b @ a`, within a mask."""

    inside: Tensor | None

    def __init__(self, name: str, base: Any, inside: Tensor, lora: Lora, seed: int) -> None:
        super().__init__()
        self.base = base
        self.scale = lora.scale
        self._transposed = is_transposed(base)
        is_whole = bool(inside.all())
        inside = self._oriented(inside.expand(base.weight.shape))
        outputs, inputs = inside.shape
        a = initial_a(name, inputs, lora, seed).to(base.weight.device, base.weight.dtype)
        self.a = nn.Parameter(a, requires_grad=lora.train_a)
        self.b = nn.Parameter(a.new_zeros(outputs, lora.rank))
        self.register_buffer("inside", None if is_whole else inside.contiguous().to(a.device))

    def _oriented(self, matrix: Tensor) -> Tensor:
        """Convert between the layer's own orientation and [outputs, inputs]."""
        return matrix.T if self._transposed else matrix

    def forward(self, x: Tensor) -> Tensor:
        if self.inside is None:
            return self.base(x) + x @ self.a.T @ self.b.T * self.scale
        return self.base(x) + x @ (self.b @ self.a * self.inside).T * self.scale

    def merged(self, matrix: Tensor, a: Tensor, b: Tensor) -> Tensor:
        """Return the base layer's `matrix` plus the change that these factors make."""
        start = self._oriented(matrix.to(a))
        merged = start + b @ a * self.scale
        return self._oriented(merged if self.inside is None else merged.where(self.inside, start))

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


def add_adapters(model: CausalLM, where: Mask | None, lora: Lora, seed: int) -> dict[str, Adapter]:
    """Freeze `model`, and wrap each attention and MLP matrix that has a weight in `where`."""
    model.requires_grad_(False)
    adapters = {}
    for name in block_matrices(model):
        inside = torch.tensor(True) if where is None else where.get(name, torch.tensor(False))
        if inside.any():
            path = name.removesuffix(".weight")
            adapters[name] = Adapter(name, model.get_submodule(path), inside, lora, seed)
            model.set_submodule(path, adapters[name])
    if not adapters:
        raise InputError("lora: the mask holds no weight of an attention or MLP matrix")
    return adapters
