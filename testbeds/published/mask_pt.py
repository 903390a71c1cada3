"""Turning LACUNA's `mask.pt` into our mask file, a few megabytes at a time."""

import json
import math
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lacuna.errors import InputError, about, describe, unknown
from testbeds.recipe import GROUPS

_CHUNK = 1 << 22
_INTEGERS = {torch.int32: "<i4", torch.int64: "<i8", torch.int16: "<i2", torch.uint8: "u1"}


def convert_mask(source: Path, shapes: Mapping[str, Sequence[int]], target: Path) -> None:
    """Write one byte for each weight of every tensor in which a group has any.

    safetensors writes only tensors that are all in memory, so its format is written here: the
    header's length, a JSON header, and the data.
    """
    with about(source), target.open("wb") as stream:
        outlines = _outlines(source, shapes)
        header: dict[str, Any] = {}
        total = sum(outline.numel() for outline in outlines.values())
        room = len(json.dumps({name: _entry(shapes[name], total) for name in outlines}))
        start = stream.seek(8 + room)
        for name, outline in outlines.items():
            offset, used = stream.tell(), False
            for values in _chunks(source, outline):
                if values.min() < 0 or values.max() >> GROUPS:
                    raise InputError(f"{name}: sets bits beyond those of the {GROUPS} groups")
                used = used or bool(values.any())
                stream.write(values.astype(np.uint8).data)
            if used:
                header[name] = _entry(shapes[name], offset - start)
            else:
                stream.seek(offset)
        if not header:
            raise InputError("gives no weight to any group")
        stream.truncate()
        stream.seek(0)
        stream.write(room.to_bytes(8, "little") + json.dumps(header).ljust(room).encode())


def _entry(shape: Sequence[int], offset: int) -> dict[str, Any]:
    return {
        "dtype": "U8",
        "shape": list(shape),
        "data_offsets": [offset, offset + math.prod(shape)],
    }


def _outlines(source: Path, shapes: Mapping[str, Sequence[int]]) -> dict[str, Tensor]:
    """Each tensor's size and place in the file, without its data."""
    if not zipfile.is_zipfile(source):
        raise InputError("missing, truncated, or not written by torch.save")
    try:
        # Not `mmap=True`: that maps the whole file writable, which Linux refuses where the file
        # is larger than memory, as the 7B mask is on most machines.
        outlines = torch.load(source, map_location="meta", weights_only=True)
    except Exception as error:  # unpickling can fail in any way
        cause = describe(error).splitlines()[0].partition(". ")[0]
        raise InputError(f"damaged, or holds more than tensors: {cause}") from None
    if not isinstance(outlines, dict) or not all(isinstance(v, Tensor) for v in outlines.values()):
        raise InputError("expected parameter names with their tensors")
    for name, outline in outlines.items():
        if name not in shapes:
            cause = unknown("parameter", name, shapes).partition("Valid:")[0]
            raise InputError(f"does not match the model: {cause.rstrip('; ')}")
        if outline.numel() != math.prod(shapes[name]):
            raise InputError(
                f"{name}: has {outline.numel():,} entries, but the model's tensor is "
                f"{list(shapes[name])}"
            )
        if outline.dtype not in _INTEGERS or not outline.is_contiguous():
            raise InputError(f"{name}: expected integers in row-major order, got {outline.dtype}")
    for name, shape in shapes.items():
        if name not in outlines and len(shape) > 1 and ".layers." in name:
            raise InputError(f"does not match the model: it lacks {name}")
    return outlines


def _chunks(source: Path, outline: Tensor) -> Iterator[np.ndarray]:
    """A tensor's values, each piece through a read-only mapping of its own."""
    start = outline.untyped_storage()._checkpoint_offset
    assert start is not None
    for first in range(0, outline.numel(), _CHUNK):
        offset = start + (int(outline.storage_offset()) + first) * outline.element_size()
        count = min(_CHUNK, outline.numel() - first)
        yield np.memmap(source, _INTEGERS[outline.dtype], "r", offset, (count,))
