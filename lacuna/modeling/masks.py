"""Masks over a model's weights, and shortcuts to the parts of its `Architecture`."""

from collections.abc import Iterable, Mapping

import torch
from torch import Tensor

from lacuna.common.errors import unknown
from lacuna.common.lazy import LazyMapping
from lacuna.modeling.families import Architecture, Mlp
from lacuna.modeling.types import CausalLM

Mask = Mapping[str, Tensor]
"""Maps parameter names to booleans that broadcast to their shapes. A missing name is all False."""


class GroupMask(LazyMapping[Tensor]):
    """The mask of some groups, computed on access from integers with one bit for each group."""

    def __init__(self, bits: Mapping[str, Tensor], groups: Iterable[int]) -> None:
        flags = sum(1 << group for group in set(groups))
        super().__init__(bits, lambda name: (bits[name] & flags).bool())


def intersect(first: Mask | None, second: Mask | None) -> Mask | None:
    """Return the weights in both masks. None stands for every weight."""
    if first is None or second is None:
        return second if first is None else first
    return {name: first[name].cpu() & second[name].cpu() for name in first if name in second}


def union(masks: Iterable[Mask | None]) -> Mask | None:
    """Return the weights in any of the masks. None stands for every weight."""
    joined: dict[str, Tensor] = {}
    for mask in masks:
        if mask is None:
            return None
        for name, inside in mask.items():
            joined[name] = joined[name] | inside.cpu() if name in joined else inside.cpu()
    return joined


def apply_masks(name: str, values: Tensor, *masks: Mask | None) -> Tensor:
    """Return one parameter's values with zeros outside any of the masks."""
    for mask in (mask for mask in masks if mask is not None):
        values = values.where(mask[name].to(values.device), 0) if name in mask else values * 0
    return values


def check_mask(mask: Mask, model: CausalLM) -> None:
    """Refuse a mask that does not describe this model's weights."""
    shapes = {name: weight.shape for name, weight in model.named_parameters()}
    for name, inside in mask.items():
        if name not in shapes:
            raise ValueError(f"mask: {unknown('parameter', name, shapes)}")
        sizes = zip(reversed(inside.shape), reversed(shapes[name]), strict=False)
        fits = inside.ndim <= len(shapes[name]) and all(size in (1, full) for size, full in sizes)
        if inside.dtype != torch.bool or not fits:
            wanted = f"expected booleans that broadcast to {list(shapes[name])}"
            raise ValueError(
                f"mask: {name}: {wanted}, got {inside.dtype} of shape {[*inside.shape]}"
            )


@torch.no_grad()
def restore(model: CausalLM, earlier: CausalLM, mask: Mask) -> None:
    """Give the weights in `mask` the values that they have in the model `earlier`."""
    for name, inside in mask.items():
        weight = model.get_parameter(name)
        weight.copy_(earlier.get_parameter(name).to(weight).where(inside.to(weight.device), weight))


def whole(names: Iterable[str]) -> Mask:
    """Return the mask of all weights of the named tensors."""
    return dict.fromkeys(names, torch.tensor(True))


def text_weights(model: CausalLM) -> dict[str, Tensor]:
    """Return all weights but a vision tower's, under the names that `named_parameters` gives."""
    ids = {id(w) for _, m in Architecture(model).modules() for w in m.parameters(recurse=False)}
    return {name: weight for name, weight in model.named_parameters() if id(weight) in ids}


def find_blocks(model: CausalLM) -> list[str]:
    return Architecture(model).blocks


def block_matrices(model: CausalLM) -> dict[str, Tensor]:
    return {name: matrix.weight for name, matrix in Architecture(model).matrices.items()}


def find_mlps(model: CausalLM) -> list[Mlp]:
    return Architecture(model).mlps
