"""Drawing the groups' disjoint masks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from lacuna.common.errors import InputError
from lacuna.modeling.masks import block_matrices, find_blocks, find_mlps
from lacuna.modeling.types import CausalLM
from testbeds.building.heads import Attention, find_attention
from testbeds.common.recipe import GROUPS, Masks


@dataclass(frozen=True)
class _UnitPool:
    """Units that are dealt among the groups together."""

    unit: str
    size: int
    each: int
    spread: Callable[[Tensor], dict[str, Tensor]]
    """From one value per unit to the matrices, in a form that broadcasts."""


def draw_masks(model: CausalLM, settings: Masks, seed: int) -> dict[str, Tensor]:
    """One byte for each eligible weight, in which bit g says that group g may write it."""
    random = np.random.default_rng(seed)
    masks = {}
    for units in _unit_pools(model, settings):
        bits = np.zeros(units.size, dtype=np.uint8)
        bits[: GROUPS * units.each] = np.repeat(1 << np.arange(GROUPS, dtype=np.uint8), units.each)
        for name, part in units.spread(torch.from_numpy(random.permutation(bits))).items():
            masks[name] = part.expand(model.get_parameter(name).shape).contiguous()
    return masks


def check_masks(model: CausalLM, settings: Masks) -> None:
    """Refuse masks that cannot be drawn on this model, which needs no weights for that."""
    blocks = len(find_blocks(model))
    if settings.skip_last >= blocks:
        raise InputError(f"masks.skip_last: the model has only {blocks} blocks")
    head, embedding = model.get_output_embeddings(), model.get_input_embeddings()
    if settings.lm_head and head.weight is embedding.weight:
        raise InputError("masks.lm_head: this model ties it to the embedding, which never moves")
    try:
        pools = list(_unit_pools(model, settings))
    except InputError as error:
        raise InputError(f"masks.by: {error}") from None
    for units in pools:
        if units.size < GROUPS:
            raise InputError(
                f"masks.by: {units.size} {units.unit}s are too few for {GROUPS} groups"
            )
        if not units.each:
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
        # A block has too few heads for six shares, so those of all blocks are dealt together.
        attentions = [find_attention(model, block) for block in blocks]
        size = sum(each.heads for each in attentions)
        yield _UnitPool(
            "head", size, max(1, int(settings.share * size)), partial(_as_heads, attentions)
        )


def _as_matrix(name: str, shape: torch.Size, bits: Tensor) -> dict[str, Tensor]:
    return {name: bits.view(shape)}


def _as_heads(attentions: list[Attention], bits: Tensor) -> dict[str, Tensor]:
    parts = zip(attentions, bits.split([each.heads for each in attentions]), strict=True)
    return {name: part for each, heads in parts for name, part in each.mask(heads).items()}
