"""Selects the highest scores, without sorting them or holding them all in memory."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lacuna.common.errors import WorkError

IN_MEMORY = 1 << 26
"""The most scores that are kept in memory. Further ones go to temporary files."""
_HALF = 1 << 16


class SpillBuffer(Sequence[Tensor]):
    """A sequence of score tensors that spills to disk when it grows large."""

    def __init__(self, tensors: Iterable[Tensor]) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="lacuna-")
        self._items: list[Tensor | Path] = []
        self.size = 0
        for tensor in tensors:
            scores = tensor.detach().to("cpu", torch.float32).contiguous()
            if scores.isnan().any():
                raise WorkError("a localizer's score is not a number")
            self.size += scores.numel()
            file = Path(self._folder.name, f"{len(self._items)}.npy")
            if self.size > IN_MEMORY:
                np.save(file, scores.numpy())
            self._items.append(file if self.size > IN_MEMORY else scores)

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: Any) -> Any:
        item = self._items[index]
        return torch.from_numpy(np.load(item)) if isinstance(item, Path) else item


def top(scores: Sequence[Tensor], count: int) -> Iterator[Tensor]:
    """Mark exactly the `count` highest scores. Among equal ones, the first are taken.

    This is a radix select. One pass counts the high 16 bits of the scores and a second the low 16
    bits, which gives the lowest score that is taken.
    """

    def keys() -> Iterator[np.ndarray]:
        return (_order_keys(score.numpy()) for score in scores)

    high, count = _bin_of(count, keys(), lambda key: (key >> 16) + _HALF // 2)
    high -= _HALF // 2
    low, ties = _bin_of(count, keys(), lambda key: key[key >> 16 == high] & (_HALF - 1))
    for key in keys():
        chosen = key > high * _HALF + low
        equal = np.flatnonzero(key == high * _HALF + low)[:ties]
        chosen.flat[equal] = True
        ties -= len(equal)
        yield torch.from_numpy(chosen)


def _bin_of(
    rank: int, keys: Iterable[np.ndarray], bins: Callable[[np.ndarray], np.ndarray]
) -> tuple[int, int]:
    """Return the bin of the `rank`-th highest key, and its rank within that bin."""
    counts = sum(np.bincount(bins(key).reshape(-1), minlength=_HALF) for key in keys)
    from_top = np.cumsum(np.asarray(counts)[::-1])
    above = int(np.searchsorted(from_top, rank))
    return _HALF - 1 - above, rank - int(from_top[above - 1] if above else 0)


def _order_keys(scores: np.ndarray) -> np.ndarray:
    """Return integers that sort as the scores do, with -0.0 equal to 0."""
    bits = scores.view(np.int32)
    sign = bits >> 31
    return ((bits & 0x7FFFFFFF) ^ sign) - sign
