"""Masks over a model's weights, and the MLP neurons that they may be made of."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from lacuna.common.errors import InputError, unknown
from lacuna.modeling.types import CausalLM

Mask = Mapping[str, Tensor]
"""Parameter name -> booleans that broadcast to its shape. A name left out is all False."""


class GroupMask(Mask):
    """Some groups' weights, worked out on demand from one bit for each group and weight."""

    def __init__(self, bits: Mapping[str, Tensor], groups: Iterable[int]) -> None:
        self._bits = bits
        self._flags = sum(1 << group for group in set(groups))

    def __getitem__(self, name: str) -> Tensor:
        return (self._bits[name] & self._flags).bool()

    def __contains__(self, name: object) -> bool:
        return name in self._bits

    def __iter__(self) -> Iterator[str]:
        return iter(self._bits)

    def __len__(self) -> int:
        return len(self._bits)


def intersect(first: Mask | None, second: Mask | None) -> Mask | None:
    """The weights in both masks. None stands for every weight."""
    if first is None or second is None:
        return second if first is None else first
    return {name: first[name].cpu() & second[name].cpu() for name in first if name in second}


def union(masks: Iterable[Mask | None]) -> Mask | None:
    """The weights in any of the masks. None stands for every weight."""
    joined: dict[str, Tensor] = {}
    for mask in masks:
        if mask is None:
            return None
        for name, inside in mask.items():
            joined[name] = joined[name] | inside.cpu() if name in joined else inside.cpu()
    return joined


def check_mask(mask: Mask, model: CausalLM) -> None:
    """Refuse a mask that does not describe this model's weights."""
    shapes = {name: weight.shape for name, weight in model.named_parameters()}
    for name, inside in mask.items():
        if name not in shapes:
            raise ValueError(f"mask: {unknown('parameter', name, shapes)}")
        sizes = zip(reversed(inside.shape), reversed(shapes[name]), strict=False)
        fits = inside.ndim <= len(shapes[name]) and all(own in (1, full) for own, full in sizes)
        if inside.dtype != torch.bool or not fits:
            raise ValueError(
                f"mask: {name}: expected booleans that broadcast to {list(shapes[name])}, "
                f"got {inside.dtype} of shape {list(inside.shape)}"
            )


@torch.no_grad()
def restore(model: CausalLM, earlier: CausalLM, mask: Mask) -> None:
    """Give the weights in `mask` the values that they have in the model `earlier`."""
    for name, inside in mask.items():
        weight = model.get_parameter(name)
        weight.copy_(earlier.get_parameter(name).to(weight).where(inside.to(weight.device), weight))


def text_modules(model: CausalLM) -> Iterator[tuple[str, nn.Module]]:
    """The named modules that read text. A multimodal model's vision tower is not among them."""
    if model.config.get_text_config() is model.config:
        return model.named_modules()
    own = {*model.get_decoder().modules(), model.get_output_embeddings()}
    return ((path, module) for path, module in model.named_modules() if module in own)


def text_weights(model: CausalLM) -> dict[str, Tensor]:
    """The weights of those modules, under the names that `named_parameters` gives them."""
    own = {id(w) for _, module in text_modules(model) for w in module.parameters(recurse=False)}
    return {name: weight for name, weight in model.named_parameters() if id(weight) in own}


def find_blocks(model: CausalLM) -> list[str]:
    """The start of the parameter names of each block, in order."""
    count = model.config.get_text_config().num_hidden_layers
    for path, module in text_modules(model):
        if isinstance(module, nn.ModuleList) and len(module) == count:
            return [f"{path}.{number}." for number in range(count)]
    raise InputError(f"{type(model).__name__} has no list of its {count} blocks")


def is_transposed(layer: nn.Module) -> bool:
    """Whether a linear layer stores [inputs, outputs], as GPT-2's do."""
    return type(layer).__name__ == "Conv1D"


def block_matrices(model: CausalLM) -> dict[str, Tensor]:
    """The attention and MLP matrices: no norm, bias, embedding or head."""
    outer = [module.weight for module in model.modules() if isinstance(module, nn.Embedding)]
    outer.append(model.get_output_embeddings().weight)
    return {
        name: weight
        for name, weight in text_weights(model).items()
        if weight.ndim >= 2 and not any(weight is each for each in outer)
    }


@dataclass(frozen=True)
class Mlp:
    """One block's MLP. A neuron is its slice of each of the MLP's matrices."""

    width: int
    axes: dict[str, int]
    """Matrix name -> the axis that runs over neurons."""
    repeats: dict[str, int]
    """Matrix name -> how often it runs over them. A fused gate and up projection does so twice."""

    @property
    def exit(self) -> str:
        """The matrix that reads the neurons."""
        return list(self.axes)[-1]

    def mask(self, neurons: Tensor) -> dict[str, Tensor]:
        """Spread one value per neuron over the matrices, in a form that broadcasts."""
        return {
            name: neurons.repeat(self.repeats[name]).unsqueeze(1 - axis)
            for name, axis in self.axes.items()
        }

    def fold(self, name: str, values: Tensor) -> Tensor:
        """Sum a value for each weight of one matrix into a value for each neuron."""
        return values.sum(1 - self.axes[name]).view(-1, self.width).sum(0)


def find_mlps(model: CausalLM) -> list[Mlp]:
    """The MLP of each block, in order."""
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
