"""Converts LACUNA's `mask.pt` to our mask file, a few megabytes at a time."""

import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lacuna.common.errors import InputError, about, unknown
from lacuna.modeling.weight_files import StoredTensor, TensorFiles
from lacuna.testbeds.common.recipe import GROUPS

_CHUNK = 1 << 22
_INTEGERS = (torch.int32, torch.int64, torch.int16, torch.uint8)


def convert_mask(source: Path, shapes: Mapping[str, Sequence[int]], target: Path) -> None:
    """Write one byte for each weight of every tensor in which some group has a weight.

    safetensors writes only tensors that are all in memory, so its format is written here: the
    header's length, a JSON header, and the data.
    """
    stored = TensorFiles(source).stored
    with about(source), target.open("wb") as stream:
        _check(stored, shapes)
        header: dict[str, Any] = {}
        total = sum(tensor.size for tensor in stored.values())
        room = len(json.dumps({name: _entry(shapes[name], total) for name in stored}))
        start = stream.seek(8 + room)
        for name, tensor in stored.items():
            offset, used = stream.tell(), False
            for first in range(0, tensor.size, _CHUNK):
                values = tensor.flat(first, min(_CHUNK, tensor.size - first)).numpy()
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
    return {"dtype": "U8", "shape": [*shape], "data_offsets": [offset, offset + math.prod(shape)]}


def _check(stored: Mapping[str, StoredTensor], shapes: Mapping[str, Sequence[int]]) -> None:
    for name, tensor in stored.items():
        if name not in shapes:
            cause = unknown("parameter", name, shapes, listed=False)
            raise InputError(f"does not match the model: {cause}")
        if tensor.size != math.prod(shapes[name]):
            cause = f"has {tensor.size:,} entries, but the model's tensor is {list(shapes[name])}"
            raise InputError(f"{name}: {cause}")
        if tensor.dtype not in _INTEGERS:
            raise InputError(f"{name}: expected integers, got {tensor.dtype}")
    for name, shape in shapes.items():
        if name not in stored and len(shape) > 1 and ".layers." in name:
            raise InputError(f"does not match the model: it lacks {name}")
