"""Localizers that score every neuron or element, and take the best."""

import fnmatch
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor

from lacuna import InputError, Job, Localizer
from lacuna.api.method import JobPreview, Localization, Space
from lacuna.modeling.masks import Mask, Mlp, block_matrices, find_mlps
from lacuna.modeling.types import CausalLM
from methods.localizers.top_share import SpillBuffer, top

By = Literal["neuron", "element"]
Share = Annotated[float, Field(gt=0, le=1)]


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


class _Scores(Mapping[str, Tensor]):
    def __init__(self, parts: Sequence[Part], buffer: SpillBuffer) -> None:
        self._buffer = buffer
        self._homes = {name: (n, part) for n, part in enumerate(parts) for name in part.names}

    def __getitem__(self, name: str) -> Tensor:
        number, part = self._homes[name]
        return part.spread(self._buffer[number])[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._homes)

    def __len__(self) -> int:
        return len(self._homes)


class Ranking(Localizer):
    space: ClassVar[Space] = {"share": [0.1, 0.2, 0.3, 0.4]}

    share: Share = 0.3
    """The share to choose: of all MLP neurons, or of all attention and MLP weights."""
    by: By = "neuron"

    def parts(self, model: CausalLM) -> list[Part]:
        return parts_of(model, self.by)

    @abstractmethod
    def scores(self, job: Job, parts: Sequence[Part]) -> Iterable[Tensor]:
        """For each part in turn, a score for each unit. Higher is chosen first."""

    def check(self, preview: JobPreview) -> None:
        self.parts(preview.model)

    def locate_with_scores(self, job: Job) -> Localization:
        parts = self.parts(job.model)
        buffer = SpillBuffer(self.scores(job, parts))
        chosen = zip(parts, top(buffer, max(1, round(self.share * buffer.size))), strict=True)
        mask = {name: m for part, units in chosen for name, m in part.spread(units).items()}
        return Localization(mask, _Scores(parts, buffer))

    def locate(self, job: Job) -> Mask:
        return self.locate_with_scores(job).mask


class Random(Ranking):
    """Units drawn by the seed: the control for every other localizer."""

    version: ClassVar[int] = 1

    def scores(self, job: Job, parts: Sequence[Part]) -> Iterable[Tensor]:
        generator = torch.Generator().manual_seed(job.seed)
        return (torch.rand(part.shape, generator=generator) for part in parts)


class Layers(Random):
    """The matrices whose names match a pattern, or a random share of them."""

    version: ClassVar[int] = 1
    space: ClassVar[Space] = {"pattern": ["*.mlp.*", "*.0.*", "*.1.*"]}

    pattern: str = "*.mlp.*"
    """`*` stands for any text, and `[4-8]` for one of those characters."""
    share: Share = 1.0
    by: By = "element"

    def parts(self, model: CausalLM) -> list[Part]:
        every = super().parts(model)
        if parts := [each for each in every if fnmatch.filter(each.names, self.pattern)]:
            return parts
        raise InputError(
            f"pattern: {self.pattern!r} matches no whole name, such as {every[-1].names[0]!r}"
        )
