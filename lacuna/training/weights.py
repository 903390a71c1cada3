"""Arithmetic on gradients and weights, each taken as one long vector."""

import operator
from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from lacuna.modeling import copies
from lacuna.modeling.types import CausalLM

Projection = Callable[[str, Tensor], Tensor]
"""Maps a parameter's name and its values to the nearest values that a constraint allows."""


class Weights(dict[str, Tensor]):
    """A tensor for each parameter name: a gradient, a direction, or the weights themselves.

    `+` and `-` count a missing name as zero. `*` and `/` take a number.

    Example:
        >>> gradient = lacuna.Weights(a=torch.tensor([3.0]), b=torch.tensor([4.0]))
        >>> (2 * gradient).norm().item()
        10.0
    """

    @classmethod
    def of(cls, model: CausalLM, names: Iterable[str]) -> "Weights":
        """Copy some of a model's weights to its device, in fp32."""
        values = {name: copies.value_of(model.get_parameter(name)) for name in names}
        return cls(values).map(lambda value: value.to(model.device, torch.float32, copy=True))

    def map(self, function: Callable[..., Tensor], *others: "Weights") -> "Weights":
        """Call `function` on each tensor, and on the tensors of that name in `others`."""
        return Weights({k: function(v, *(other[k] for other in others)) for k, v in self.items()})

    def dot(self, other: "Weights") -> Tensor:
        """Return the dot product over all tensors together."""
        products = [(value * other[name]).sum() for name, value in self.items() if name in other]
        return torch.stack(products).sum()

    def norm(self) -> Tensor:
        """Return the Euclidean length over all tensors together."""
        return self.dot(self).sqrt()

    def unit(self) -> "Weights":
        """Return this vector at length 1. A vector of zeros stays as it is."""
        return self / self.norm().clamp(min=1e-20)

    def orthogonal_to(self, other: "Weights") -> "Weights":
        """Return this vector less its projection on `other`."""
        direction = other.unit()
        return self - direction * self.dot(direction)

    def __add__(self, other: "Weights") -> "Weights":
        both = {name: value + other[name] for name, value in self.items() if name in other}
        return Weights({**self, **other, **both})

    def __sub__(self, other: "Weights") -> "Weights":
        return Weights(
            {k: self.get(k, 0) - other[k] if k in other else self[k] for k in {**self, **other}}
        )

    def __neg__(self) -> "Weights":
        return self.map(operator.neg)

    def __mul__(self, factor: float | Tensor) -> "Weights":
        return self.map(lambda value: value * factor)

    __rmul__ = __mul__

    def __truediv__(self, divisor: float | Tensor) -> "Weights":
        return self.map(lambda value: value / divisor)
