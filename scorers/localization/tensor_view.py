"""One tensor across all compared models, and chunks of it that are computed on separately."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from lacuna import InputError
from lacuna.distributed import ranks
from lacuna.modeling.weight_files import Tensors
from lacuna.scorers.localization.inputs import LocalizationInputs, group_of, is_scorable
from lacuna.scorers.localization.worker_pool import WorkerPool

FORGET, UNIFIED, SHUFFLED = "forget", "unified", "shuffled"

_AT_ONCE = 1 << 23
"""The most weights that all threads hold together, which bounds the memory."""
_CHUNK = 1 << 21
_BLOCK = 1 << 17
_WORDS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class TensorView:
    """The tensor `name` of every model, flattened. A span is a slice of whole rows."""

    def __init__(self, inputs: LocalizationInputs, name: str, pool: WorkerPool) -> None:
        self.inputs, self.name, self.pool = inputs, name, pool
        self.group = group_of(name)
        shape = inputs.before.shapes[name]
        self.size, self.columns = math.prod(shape), max(1, shape[-1] if shape else 1)
        self.block_size = _BLOCK if pool.device == ranks.CPU else _AT_ONCE
        self._flat: dict[int, Tensor] = {}

    def flat(self, model: Tensors) -> Tensor:
        if id(model) not in self._flat:
            weight = model[self.name]
            if is_scorable(self.name, weight.shape) and not weight.is_floating_point():
                raise InputError(f"{model.source}: {self.name} is quantised to {weight.dtype}")
            self._flat[id(model)] = weight.reshape(-1)
        return self._flat[id(model)]

    def fetch(self, models: Sequence[Tensors], *, check: bool) -> "TensorView":
        """Fetch the tensors now, before several threads ask for them at once."""
        for model in models:
            self.flat(model)
            if check:
                self.pool.run(partial(self.require_finite, model), self.chunks())
        return self

    def require_finite(self, model: Tensors, span: slice) -> None:
        values = self.flat(model)[span]
        if not (values.sum().isfinite() or values.isfinite().all()):  # the sum may overflow
            raise InputError(f"{model.source}: {self.name} holds NaN or infinite weights")

    def _split(self, span: slice, most: int) -> list[slice]:
        rows = (span.stop - span.start) // self.columns
        parts = max(1, math.ceil(rows * self.columns / most))
        step = max(1, math.ceil(rows / parts)) * self.columns
        return [slice(at, min(at + step, span.stop)) for at in range(span.start, span.stop, step)]

    def chunks(self, *, spread: bool = True) -> list[slice]:
        """Return spans for one thread each. `spread` splits a small tensor among all threads."""
        most, pool = _AT_ONCE, self.pool
        if pool.device == ranks.CPU:
            most = min(_CHUNK, most // pool.size)
            most = min(most, max(_BLOCK, -(-self.size // pool.size))) if spread else most
        return self._split(slice(0, self.size), most)

    def blocks(self, chunk: slice) -> list[slice]:
        """Return spans that fit a core's cache."""
        return self._split(chunk, self.block_size)

    @cached_property
    def _bits(self) -> Tensor:
        mask = self.inputs.mask
        if not (name := self.inputs.mask_name(self.name)):
            return torch.zeros(1, dtype=torch.uint8).expand(self.size)
        bits = mask[name].reshape(-1)
        if bits.is_floating_point():
            raise InputError(f"{mask.source}: {name}: expected integers, got {bits.dtype}")
        return bits.view(torch.uint8) if bits.dtype == torch.bool else bits

    @cached_property
    def _shuffles(self) -> list[Tensor]:
        """Permutations of the rows and the columns, for the shuffled control mask.

        Axes of equal length in one layer share a permutation, so a mask of neurons stays one.
        """
        return [
            torch.from_numpy(np.random.default_rng([self.group[0] or 0, size]).permutation(size))
            for size in (self.size // self.columns, self.columns)
        ]

    def inside(self, mask: str, at: slice | Tensor) -> Tensor:
        """Return whether the weights of a span, or at some positions, lie in `mask`."""
        if mask != SHUFFLED:
            bits = self._bits[at]
        elif isinstance(at, slice):
            rows, columns = self._shuffles
            rows = rows[at.start // self.columns : at.stop // self.columns]
            bits = self._bits.view(-1, self.columns)[rows].index_select(1, columns).flatten()
        else:
            rows, columns = self._shuffles
            bits = self._bits[rows[at // self.columns] * self.columns + columns[at % self.columns]]
        bits = bits.to(self.pool.device)
        if mask != UNIFIED:
            bits = bits & sum(1 << group for group in set(self.inputs.forget_groups))
        return bits.clamp(max=1).view(torch.bool) if bits.dtype == torch.uint8 else bits != 0

    def labels(self, masks: Sequence[str], at: slice | Tensor) -> Tensor:
        """Return a byte for each weight, whose bit m is set inside the m-th of `masks`."""
        labels = self.inside(masks[0], at).view(torch.uint8)
        for number, mask in enumerate(masks[1:], 1):
            labels = labels.add(self.inside(mask, at).view(torch.uint8), alpha=1 << number)
        return labels

    def has_both_labels(self, mask: str) -> bool:
        seen: set[bool] = set()
        for chunk in self.chunks():
            for block in self.blocks(chunk):
                seen.update(map(bool, self.inside(mask, block).view(torch.uint8).aminmax()))
                if len(seen) == 2:
                    return True
        return False


class _cached_property:
    """A `cached_property` without Python 3.11's lock, for which all threads would queue."""

    def __init__(self, compute: Callable[["TensorChunk"], Tensor]) -> None:
        self._compute = compute

    def __get__(self, piece: "TensorChunk", _owner: type) -> Tensor:
        value = vars(piece)[self._compute.__name__] = self._compute(piece)
        return value


@dataclass(frozen=True)
class TensorChunk:
    """Some weights of a view, with their differences in fp64, where they are exact."""

    view: TensorView
    at: slice | Tensor
    chosen: Tensor | None = None
    """The positions within `at` to keep."""

    def _read(self, model: Tensors) -> Tensor:
        values = self.view.flat(model)[self.at].to(self.view.pool.device)
        if self.chosen is not None and values.is_cpu:  # NumPy is faster here
            words = values.view(_WORDS[values.element_size()]).numpy()
            values = torch.from_numpy(words.take(self.chosen.numpy())).view(values.dtype)
        elif self.chosen is not None:
            values = values[self.chosen]
        return values.to(torch.float64, copy=True)

    @_cached_property
    def _before(self) -> Tensor:
        return self._read(self.view.inputs.before)

    def change_to(self, model: Tensors) -> Tensor:
        return self._read(model).sub_(self._before)

    @_cached_property
    def d(self) -> Tensor:
        """The change that unlearning made."""
        return self.change_to(self.view.inputs.after)

    @_cached_property
    def size(self) -> Tensor:
        return self.d.abs()

    @_cached_property
    def j(self) -> Tensor:
        """The change that injection made."""
        assert self.view.inputs.pre
        return self.change_to(self.view.inputs.pre).neg_()

    @_cached_property
    def u(self) -> Tensor:
        """The size of the same method's change on the twin."""
        assert self.view.inputs.twin
        before, after = self.view.inputs.twin
        return self._read(after).sub_(self._read(before)).abs_()
