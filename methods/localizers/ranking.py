"""Localizers that score every neuron or element, and take the best."""

import fnmatch
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import torch
from torch import Tensor

from lacuna import InputError, Job, Localizer
from lacuna.api.method import JobPreview, Localization
from lacuna.common.lazy import LazyMapping
from lacuna.common.settings import PositiveFraction
from lacuna.methods.localizers.top_share import SpillBuffer, top
from lacuna.modeling.families import Mlp
from lacuna.modeling.masks import Mask, block_matrices, find_mlps
from lacuna.modeling.types import CausalLM

By = Literal["neuron", "element"]


@dataclass(frozen=True)
class Part:
    """One MLP, whose units are its neurons, or one matrix, whose units are its elements."""

    names: tuple[str, ...]
    shape: tuple[int, ...]
    mlp: Mlp | None = None

    def fold(self, name: str, values: Tensor) -> Tensor:
        """Sum a value for each weight of one matrix into a value for each unit."""
        return self.mlp.fold(name, values) if self.mlp else values

    def spread(self, units: Tensor) -> dict[str, Tensor]:
        return self.mlp.mask(units) if self.mlp else {self.names[0]: units}


def parts_of(model: CausalLM, by: By) -> list[Part]:
    if by == "neuron":
        return [Part(tuple(mlp.axes), (mlp.width,), mlp) for mlp in find_mlps(model)]
    return [Part((name,), tuple(w.shape)) for name, w in block_matrices(model).items()]


class Ranking(Localizer):
    space = {"share": [0.1, 0.2, 0.3, 0.4]}
    needs_retain: ClassVar[bool] = False

    share: PositiveFraction = 0.3
    """The share to choose: of all MLP neurons, or of all attention and MLP weights."""
    by: By = "neuron"

    def parts(self, model: CausalLM) -> list[Part]:
        return parts_of(model, self.by)

    @abstractmethod
    def scores(self, job: Job, parts: Sequence[Part]) -> Iterable[Tensor]:
        """Yield each part's scores, one for each unit. The highest are chosen."""

    def check(self, preview: JobPreview) -> None:
        self.parts(preview.model)
        if self.needs_retain and not preview.retain:
            raise InputError("compares with retain rows, and the testbed has none; try saliency")

    def locate_with_scores(self, job: Job) -> Localization:
        parts = self.parts(job.model)
        buffer = SpillBuffer(self.scores(job, parts))
        chosen = zip(parts, top(buffer, max(1, round(self.share * buffer.size))), strict=True)
        mask = {name: m for part, units in chosen for name, m in part.spread(units).items()}
        index = {name: number for number, part in enumerate(parts) for name in part.names}
        scores = LazyMapping(index, lambda key: parts[index[key]].spread(buffer[index[key]])[key])
        return Localization(mask, scores)

    def locate(self, job: Job) -> Mask:
        return self.locate_with_scores(job).mask


class Random(Ranking):
    """Units drawn by the seed: the control for every other localizer."""

    version = 1

    def scores(self, job: Job, parts: Sequence[Part]) -> Iterable[Tensor]:
        generator = torch.Generator().manual_seed(job.seed)
        return (torch.rand(part.shape, generator=generator) for part in parts)


class Layers(Random):
    """The matrices whose names match a pattern, or a random share of them."""

    version = 1
    space = {"pattern": ["*.mlp.*", "*.0.*", "*.1.*"]}

    pattern: str = "*.mlp.*"
    """A shell-style pattern, in which `*` is any text and `[4-8]` is one of those digits."""
    share: PositiveFraction = 1.0
    by: By = "element"

    def parts(self, model: CausalLM) -> list[Part]:
        every = super().parts(model)
        if parts := [part for part in every if fnmatch.filter(part.names, self.pattern)]:
            return parts
        cause = f"matches no whole name in {type(model).__name__}, such as {every[-1].names[0]!r}"
        raise InputError(f"pattern: {self.pattern!r} {cause}")
