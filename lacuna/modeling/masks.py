"""Masks over a model's weights, and the blocks, matrices and MLP neurons that they refer to."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from lacuna.common.errors import InputError, unknown
from lacuna.common.lazy import LazyMapping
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


def text_modules(model: CausalLM) -> Iterator[tuple[str, nn.Module]]:
    """Return the named modules that read text, which leaves out a vision tower."""
    if model.config.get_text_config() is model.config:
        return model.named_modules()
    modules = {*model.get_decoder().modules(), model.get_output_embeddings()}
    return ((path, module) for path, module in model.named_modules() if module in modules)


def text_weights(model: CausalLM) -> dict[str, Tensor]:
    """Return the text modules' weights, under the names that `named_parameters` gives them."""
    ids = {id(w) for _, module in text_modules(model) for w in module.parameters(recurse=False)}
    return {name: weight for name, weight in model.named_parameters() if id(weight) in ids}


def find_blocks(model: CausalLM) -> list[str]:
    """Return the parameter name prefix of each transformer block, in order."""
    count = model.config.get_text_config().num_hidden_layers
    for path, module in text_modules(model):
        if isinstance(module, nn.ModuleList) and len(module) == count:
            return [f"{path}.{number}." for number in range(count)]
    raise InputError(f"{type(model).__name__} has no list of its {count} blocks")


def is_transposed(layer: nn.Module) -> bool:
    """Return whether a linear layer stores [inputs, outputs], as GPT-2's do."""
    return type(layer).__name__ == "Conv1D"


def block_matrices(model: CausalLM) -> dict[str, Tensor]:
    """Return the attention and MLP matrices, without norms, biases, embeddings and head."""
    outer = [module.weight for module in model.modules() if isinstance(module, nn.Embedding)]
    outer.append(model.get_output_embeddings().weight)
    weights, skipped = text_weights(model).items(), set(map(id, outer))
    return {name: w for name, w in weights if w.ndim >= 2 and id(w) not in skipped}


@dataclass(frozen=True)
class Mlp:
    """One block's MLP. A neuron is its slice of each of the MLP's matrices."""

    width: int
    axes: dict[str, int]
    """Maps each matrix's name to the axis that runs over neurons."""
    repeats: dict[str, int]
    """How often each matrix runs over the neurons. A fused gate and up projection has 2."""

    @property
    def down_projection(self) -> str:
        """The name of the matrix that reads the neurons."""
        return list(self.axes)[-1]

    def mask(self, neurons: Tensor) -> dict[str, Tensor]:
        """Spread one value per neuron over the matrices, in a form that broadcasts."""
        return {k: neurons.repeat(self.repeats[k]).unsqueeze(1 - a) for k, a in self.axes.items()}

    def fold(self, name: str, values: Tensor) -> Tensor:
        """Sum a value for each weight of one matrix into a value for each neuron."""
        return values.sum(1 - self.axes[name]).view(-1, self.width).sum(0)


def find_mlps(model: CausalLM) -> list[Mlp]:
    """Return the MLP of each block, in order."""
    hidden = model.config.get_text_config().hidden_size
    mlps = []
    for path, module in text_modules(model):
        if path.rpartition(".")[2] != "mlp":
            continue
        shapes = {name: w.shape for name, w in module.named_parameters(path) if w.ndim == 2}
        sizes = {name: math.prod(shape) // hidden for name, shape in shapes.items()}
        width = min(sizes.values(), default=hidden)
        fits = all(hidden in shapes[n] and size in (width, 2 * width) for n, size in sizes.items())
        if hidden in (width, *sizes.values()) or not fits:
            raise InputError(f"{path}: its matrices share no width other than the hidden size")
        axes = {name: shapes[name].index(size) for name, size in sizes.items()}
        mlps.append(Mlp(width, axes, {name: size // width for name, size in sizes.items()}))
    if not mlps:
        raise InputError(f"{type(model).__name__} has no module called 'mlp' to take neurons from")
    return mlps
