"""Draws the disjoint masks of the groups."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from lacuna.common.errors import InputError, about
from lacuna.modeling.masks import block_matrices, find_blocks, find_mlps
from lacuna.modeling.types import CausalLM
from lacuna.testbeds.building.heads import Attention, find_attention
from lacuna.testbeds.common.recipe import GROUPS, Masks


@dataclass(frozen=True)
class _UnitPool:
    """Elements, neurons or heads from which every group draws the same number."""

    unit: str
    size: int
    per_group: int
    spread: Callable[[Tensor], dict[str, Tensor]]
    """Maps one value for each unit to tensors that broadcast to the matrices."""


def draw_masks(model: CausalLM, settings: Masks, seed: int) -> dict[str, Tensor]:
    """Return one byte for each eligible weight, in which bit g says that group g may write it."""
    random = np.random.default_rng(seed)
    masks = {}
    for units in _unit_pools(model, settings):
        bits = np.zeros(units.size, dtype=np.uint8)
        flags = 1 << np.arange(GROUPS, dtype=np.uint8)
        bits[: GROUPS * units.per_group] = flags.repeat(units.per_group)
        for name, part in units.spread(torch.from_numpy(random.permutation(bits))).items():
            masks[name] = part.expand(model.get_parameter(name).shape).contiguous()
    return masks


def check_masks(model: CausalLM, settings: Masks) -> None:
    """Refuse masks that cannot be drawn on this model, which may be on the meta device."""
    blocks = len(find_blocks(model))
    if settings.skip_last >= blocks:
        raise InputError(f"masks.skip_last: the model has only {blocks} blocks")
    head, embedding = model.get_output_embeddings(), model.get_input_embeddings()
    if settings.lm_head and head.weight is embedding.weight:
        raise InputError("masks.lm_head: this model ties it to the embedding, which never moves")
    with about("masks.by"):
        pools = list(_unit_pools(model, settings))
    for units in pools:
        if units.size < GROUPS:
            cause = f"{units.size} {units.unit}s are too few for {GROUPS} groups"
            raise InputError(f"masks.by: {cause}")
        if not units.per_group:
            raise InputError(f"masks.share: too small to give each group one {units.unit}")


def _unit_pools(model: CausalLM, settings: Masks) -> Iterator[_UnitPool]:
    blocks = find_blocks(model)
    blocks = blocks[: len(blocks) - settings.skip_last]
    if settings.by == "element":
        weights = {n: w for n, w in block_matrices(model).items() if n.startswith(tuple(blocks))}
        if settings.lm_head:
            head = model.get_output_embeddings().weight
            weights |= {name: w for name, w in model.named_parameters() if w is head}
        for name, weight in weights.items():
            size = weight.numel()
            spread = partial(_as_matrix, name, weight.shape)
            yield _UnitPool("element", size, int(settings.share * size), spread)
        return
    for mlp in find_mlps(model):
        if next(iter(mlp.axes)).startswith(tuple(blocks)):
            yield _UnitPool("neuron", mlp.width, int(settings.share * mlp.width), mlp.mask)
    if settings.by == "neuron_and_head":
        # A block has too few heads for six groups, so the heads of all blocks form one pool.
        attentions = [find_attention(model, block) for block in blocks]
        size = sum(attention.heads for attention in attentions)
        per_group = max(1, int(settings.share * size))
        yield _UnitPool("head", size, per_group, partial(_as_heads, attentions))


def _as_matrix(name: str, shape: torch.Size, bits: Tensor) -> dict[str, Tensor]:
    return {name: bits.view(shape)}


def _as_heads(attentions: list[Attention], bits: Tensor) -> dict[str, Tensor]:
    parts = zip(attentions, bits.split([attention.heads for attention in attentions]), strict=True)
    return {
        name: part for attention, heads in parts for name, part in attention.mask(heads).items()
    }
