"""The models and the mask that localization compares, and which tensors it scores."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from lacuna import InputError
from lacuna.modeling.families import ATTENTION
from lacuna.modeling.weight_files import Tensors

Group = tuple[int | None, str]
"""A layer's number, and `attention` or `mlp`."""

_HEAD = ("lm_head.weight", "embed_out.weight")  # GPT-NeoX's files and its models differ in this
_EMBEDDING = re.compile(r"embed_(tokens|in|out)|lm_head|wte")
_UNSCORED = re.compile(r"norm|embed|lm_head|(^|\.)(ln_\w+|wte|wpe)\.|[._]bias$")


def is_scorable(name: str, shape: Sequence[int]) -> bool:
    """Return whether LACUNA scores a tensor. It leaves out norms, embeddings and the head."""
    return len(shape) > 1 and not _UNSCORED.search(name)


def group_of(name: str) -> Group:
    layer = re.search(r"(?:^|\.)(\d+)\.", name)
    component = "attention" if ATTENTION.search(name) else "mlp"
    return int(layer[1]) if layer else None, component


@dataclass(frozen=True)
class LocalizationInputs:
    before: Tensors
    after: Tensors
    mask: Tensors
    """Integers in which bit g stands for group g. The tensors may be flattened."""
    forget_groups: Sequence[int]
    pre: Tensors | None = None
    twin: tuple[Tensors, Tensors] | None = None
    """The unmasked twin, before and after the same method."""
    other_fields: Sequence[Tensors] = ()
    """`before` after the same method, on each of some other fields."""

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Return the shapes of the tensors that both models have, without a resized embedding.

        One model may omit a tied head.
        """
        after = self.after.shapes
        return {
            name: shape for name, shape in self.before.shapes.items() if after.get(name) == shape
        }

    def mask_name(self, name: str) -> str | None:
        return next(filter(self.mask.__contains__, _HEAD if name in _HEAD else [name]), None)

    def optional_models(self) -> list[Tensors]:
        """Return the optional models, of which only the masked matrices are read."""
        return [*([self.pre] if self.pre else []), *(self.twin or ()), *self.other_fields]

    def check(self) -> None:
        """Refuse inputs that do not describe the same model."""
        for one, other in ((self.before, self.after), (self.after, self.before)):
            for name, shape in one.shapes.items():
                resized = _EMBEDDING.search(name) and other.shapes.get(name, ())[1:] == shape[1:]
                if (name in other and not resized) or is_scorable(name, shape):
                    other.require(name, shape, f"in {one.source} it is")
        for name, entries in self.mask.shapes.items():
            if name in self.before:
                shape = self.before.shapes[name]
                if entries != (math.prod(shape),):
                    self.mask.require(name, shape, f"in {self.before.source} it is")
                if is_scorable(name, shape):
                    for model in self.optional_models():
                        model.require(name, shape, f"in {self.before.source} it is")
            elif not _UNSCORED.search(name):
                raise InputError(f"{self.mask.source}: {name} is no tensor of {self.before.source}")
