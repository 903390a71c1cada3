"""Stored tensors, each mapped into memory only while it is in use.

The libraries' own mappings cover a whole file and are writable, which Linux refuses for a file that
is larger than memory.
"""

import json
import math
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from lacuna.common.errors import InputError, describe
from lacuna.common.lazy import LazyMapping
from lacuna.distributed import heartbeat
from lacuna.modeling import copies
from lacuna.modeling.types import CausalLM

_WHOLE = ("model.safetensors", "pytorch_model.bin")
_INDEX = ".index.json"
_DTYPES = {
    "F64": torch.float64,
    "F32": torch.float32,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "I64": torch.int64,
    "I32": torch.int32,
    "I16": torch.int16,
    "I8": torch.int8,
    "U8": torch.uint8,
    "BOOL": torch.bool,
}


@dataclass(frozen=True)
class Stored:
    """Where one tensor lies."""

    file: Path
    offset: int
    dtype: torch.dtype
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def flat(self, first: int, count: int) -> Tensor:
        heartbeat.beat()
        if not count:
            return torch.empty(0, dtype=self.dtype)
        width = self.dtype.itemsize
        data = np.memmap(self.file, np.uint8, "c", self.offset + first * width, (count * width,))
        return torch.from_numpy(data).view(self.dtype)


class Tensors(LazyMapping[Tensor]):
    """Named tensors, each fetched when it is asked for. `source` names them in errors."""

    def __init__(
        self, source: object, shapes: Mapping[str, tuple[int, ...]], fetch: Callable[[str], Tensor]
    ) -> None:
        super().__init__(shapes, fetch)
        self.source = str(source)
        self.shapes = shapes

    @staticmethod
    def of_model(model: CausalLM, source: object) -> "Tensors":
        weights = dict(model.named_parameters())
        shapes = {name: tuple(weight.shape) for name, weight in weights.items()}
        return Tensors(source, shapes, lambda name: copies.value_of(weights[name]))

    def require(self, name: str, shape: tuple[int, ...], because: str) -> None:
        if (own := self.shapes.get(name)) != shape:
            found = "is missing" if own is None else f"has the shape {list(own)}"
            raise InputError(f"{self.source}: {name} {found}, but {because} {list(shape)}")

    def __getitem__(self, name: str) -> Tensor:
        heartbeat.beat()
        return super().__getitem__(name)


class TensorFiles(Tensors):
    """A safetensors file, a dictionary that `torch.save` wrote, or a model folder's weights."""

    def __init__(self, path: Path) -> None:
        self.files, self.stored = _folder(path) if path.is_dir() else ([path], _file(path))
        super().__init__(path, {name: each.shape for name, each in self.stored.items()}, self._map)

    def _map(self, name: str) -> Tensor:
        stored = self.stored[name]
        return stored.flat(0, stored.size).view(stored.shape)


def _folder(folder: Path) -> tuple[list[Path], dict[str, Stored]]:
    """The single weight file, or else the index and its shards, and what they hold."""
    for name in _WHOLE:
        if (folder / name).is_file():
            return [folder / name], _file(folder / name)
        if (folder / (name + _INDEX)).is_file():
            return _shards(folder / (name + _INDEX))
    if (folder / "adapter_config.json").exists():
        raise InputError(f"{folder}: holds only a LoRA adapter; merge it into its model first")
    raise InputError(f"{folder}: has neither {_WHOLE[0]} nor {_WHOLE[0]}{_INDEX}")


def _shards(index: Path) -> tuple[list[Path], dict[str, Stored]]:
    try:
        homes = dict(json.loads(index.read_bytes())["weight_map"])
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{index}: truncated or damaged: {describe(error)}") from None
    shards = {}
    for name, shard in homes.items():
        if Path(shard).name != shard:
            raise InputError(f"{index}: {name}: {shard!r} lies outside its folder")
        if shard not in shards:
            shards[shard] = _file(index.parent / shard)
        if name not in shards[shard]:
            raise InputError(
                f"{index.parent / shard}: lacks {name}, which {index.name} says it holds"
            )
    files = [index, *(index.parent / shard for shard in sorted(shards))]
    return files, {name: shards[shard][name] for name, shard in homes.items()}


def _file(file: Path) -> dict[str, Stored]:
    return _torch_file(file) if file.suffix in (".pt", ".pth", ".bin") else _safetensors(file)


def _safetensors(file: Path) -> dict[str, Stored]:
    try:
        with safe_open(file, "np"), file.open("rb") as stream:  # the library checks the header
            length = int.from_bytes(stream.read(8), "little")
            header = json.loads(stream.read(length))
    except (OSError, SafetensorError) as error:
        raise InputError(f"{file}: missing, truncated or damaged: {error}") from None
    header.pop("__metadata__", None)
    for name, entry in header.items():
        if entry["dtype"] not in _DTYPES:
            raise InputError(f"{file}: {name}: cannot read the type {entry['dtype']}")
    return {
        name: Stored(file, 8 + length + e["data_offsets"][0], _DTYPES[e["dtype"]], (*e["shape"],))
        for name, e in sorted(header.items())
    }


def _torch_file(file: Path) -> dict[str, Stored]:
    if not zipfile.is_zipfile(file):
        raise InputError(f"{file}: missing, truncated, or not written by torch.save")
    try:
        tensors = torch.load(file, map_location="meta", weights_only=True)
    except Exception as error:  # unpickling can fail in any way
        cause = describe(error).splitlines()[0].partition(". ")[0]
        raise InputError(f"{file}: damaged, or holds more than tensors: {cause}") from None
    if not isinstance(tensors, dict) or not all(isinstance(v, Tensor) for v in tensors.values()):
        raise InputError(f"{file}: expected parameter names with their tensors")
    stored = {}
    for name, each in tensors.items():
        if not each.is_contiguous():
            raise InputError(f"{file}: {name}: is not stored in row-major order")
        start = each.untyped_storage()._checkpoint_offset or 0
        start += each.storage_offset() * each.element_size()
        stored[name] = Stored(file, start, each.dtype, tuple(each.shape))
    return stored
