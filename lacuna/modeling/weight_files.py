"""Reads stored tensors, each memory-mapped only while it is in use.

The libraries' own mappings cover a whole file and are writable, which Linux refuses for a file that
is larger than memory.
"""

import json
import math
import zipfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from lacuna.common import heartbeat
from lacuna.common.errors import InputError, describe
from lacuna.common.files import file_stamps, hash_json
from lacuna.common.iterables import group_by
from lacuna.common.lazy import LazyMapping
from lacuna.modeling import copies
from lacuna.modeling.side_files import ADAPTER_CONFIG
from lacuna.modeling.torch_internals import offset_in_file
from lacuna.modeling.types import CausalLM

_UNSHARDED = ("model.safetensors", "pytorch_model.bin")
_INDEX = ".index.json"
_SAVES = [name + end for name in _UNSHARDED for end in ("", _INDEX)]
"""The files that each stand for a whole model, in the order in which transformers looks."""
_ADAPTER_SAVES = ("adapter_model.safetensors", "adapter_model.bin")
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
class StoredTensor:
    """The position, dtype and shape of one tensor in a file."""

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
    """Named tensors that are fetched on access. `source` names them in error messages."""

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
        if (actual := self.shapes.get(name)) != shape:
            problem = "is missing" if actual is None else f"has the shape {list(actual)}"
            raise InputError(f"{self.source}: {name} {problem}, but {because} {list(shape)}")

    def __getitem__(self, name: str) -> Tensor:
        heartbeat.beat()
        return super().__getitem__(name)


class TensorFiles(Tensors):
    """The tensors of a safetensors file, a `torch.save` dictionary or a model folder."""

    def __init__(self, path: Path) -> None:
        self.files, self.stored = _read_folder(path) if path.is_dir() else _read_save(path)
        shapes = {name: tensor.shape for name, tensor in self.stored.items()}
        super().__init__(path, shapes, self._map)

    def _map(self, name: str) -> Tensor:
        stored = self.stored[name]
        return stored.flat(0, stored.size).view(stored.shape)


def has_weights(folder: Path) -> bool:
    """Return whether a folder has the weight files of a whole model."""
    return any((folder / name).is_file() for name in _SAVES)


def same_values(one: Mapping[str, Tensor], other: Mapping[str, Tensor]) -> bool:
    """Return whether two models agree, in whatever dtype. One may omit tensors, such as a head."""
    fewer, more = sorted((one, other), key=len)
    return all(n in more and torch.equal(fewer[n].float(), more[n].float()) for n in fewer)


def write_weights(
    like: TensorFiles, names: Sequence[str], entry: Callable[[str], tuple[str, Tensor]], out: Path
) -> None:
    """Write tensors into the shards that hold them in `like`, and a new one into the last shard.

    `entry` gives the name and the value to write for each of `names`. Pickles become safetensors.
    """
    shards = group_by(names, lambda n: like.stored[n].file if n in like else like.files[-1])
    weight_map, size = dict[str, str](), 0
    for file, held in shards.items():
        shard, metadata = file.name, {"format": "pt"}
        if file.suffix == ".safetensors":
            with safe_open(file, "np") as opened:
                metadata = opened.metadata()
        else:
            shard = f"{file.stem.removeprefix('pytorch_')}.safetensors"
        save_file(tensors := dict(map(entry, held)), out / shard, metadata)
        weight_map |= dict.fromkeys(tensors, shard)
        size += sum(tensor.nbytes for tensor in tensors.values())
    if like.files[0].name.endswith(_INDEX):
        index = json.loads(like.files[0].read_bytes()) | {"weight_map": weight_map}
        index["metadata"] = index.get("metadata", {}) | {"total_size": size}
        text = json.dumps(index, indent=2, sort_keys=True) + "\n"
        (out / f"{_UNSHARDED[0]}{_INDEX}").write_text(text)


def adapter_weights(folder: Path) -> TensorFiles:
    """Open the weights of a peft adapter."""
    if not (saves := [file for name in _ADAPTER_SAVES if (file := folder / name).is_file()]):
        raise InputError(f"has no {_ADAPTER_SAVES[0]}")
    return TensorFiles(_only_save(saves))


def _only_save(saves: list[Path]) -> Path:
    """Return the first of a folder's saves. Trainers leave an older one of another form there."""
    for other in saves[1:]:
        if not _same_save(saves[0], other, hash_json(file_stamps([saves[0], other]))):
            cause = f"holds two models, {saves[0].name} and {other.name}; delete the older one"
            raise InputError(f"{other.parent}: {cause}")
    return saves[0]


@cache
def _same_save(one: Path, other: Path, _stamps: str) -> bool:
    try:
        return same_values(TensorFiles(one), TensorFiles(other))
    except InputError:  # the other is damaged or has lost its shards, and cannot be served
        return True


def _read_save(file: Path) -> tuple[list[Path], dict[str, StoredTensor]]:
    return _read_shards(file) if file.name.endswith(_INDEX) else ([file], _read(file))


def _read_folder(folder: Path) -> tuple[list[Path], dict[str, StoredTensor]]:
    """Return a model folder's weight files, and the tensors that they hold."""
    if saves := [file for name in _SAVES if (file := folder / name).is_file()]:
        return _read_save(_only_save(saves))
    if (folder / ADAPTER_CONFIG).exists():
        raise InputError(f"{folder}: holds only a LoRA adapter; merge it into its model first")
    raise InputError(f"{folder}: has neither {_UNSHARDED[0]} nor {_UNSHARDED[0]}{_INDEX}")


def _read_shards(index: Path) -> tuple[list[Path], dict[str, StoredTensor]]:
    try:
        weight_map = dict(json.loads(index.read_bytes())["weight_map"])
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{index}: truncated or damaged: {describe(error)}") from None
    shards, folder = {}, index.parent
    for name, shard in weight_map.items():
        if Path(shard).name != shard:
            raise InputError(f"{index}: {name}: {shard!r} lies outside its folder")
        if shard not in shards:
            shards[shard] = _read(folder / shard)
        if name not in shards[shard]:
            raise InputError(f"{folder / shard}: lacks {name}, which {index.name} says it holds")
    files = [index, *(folder / shard for shard in sorted(shards))]
    return files, {name: shards[shard][name] for name, shard in weight_map.items()}


def _read(file: Path) -> dict[str, StoredTensor]:
    return (_read_pickle if file.suffix in (".pt", ".pth", ".bin") else _read_safetensors)(file)


def _read_safetensors(file: Path) -> dict[str, StoredTensor]:
    try:
        with safe_open(file, "np"), file.open("rb") as stream:  # the library checks the header
            length = int.from_bytes(stream.read(8), "little")
            header = json.loads(stream.read(length))
    except (OSError, SafetensorError) as error:
        raise InputError(f"{file}: missing, truncated or damaged: {error}") from None
    header.pop("__metadata__", None)
    stored = {}
    for name, entry in sorted(header.items()):
        if entry["dtype"] not in _DTYPES:
            raise InputError(f"{file}: {name}: cannot read the type {entry['dtype']}")
        offset = 8 + length + entry["data_offsets"][0]
        stored[name] = StoredTensor(file, offset, _DTYPES[entry["dtype"]], (*entry["shape"],))
    return stored


def _read_pickle(file: Path) -> dict[str, StoredTensor]:
    if not zipfile.is_zipfile(file):
        raise InputError(f"{file}: missing, truncated, or not written by torch.save")
    try:
        tensors = torch.load(file, map_location="meta", weights_only=True)
    except Exception as error:  # unpickling can fail in any way
        cause = describe(error).splitlines()[0].partition(". ")[0]
        raise InputError(f"{file}: damaged, or holds more than tensors: {cause}") from None
    if not isinstance(tensors, dict) or not all(isinstance(v, Tensor) for v in tensors.values()):
        raise InputError(f"{file}: expected parameter names with their tensors")
    for name, tensor in tensors.items():
        if not tensor.is_contiguous():
            raise InputError(f"{file}: {name}: is not stored in row-major order")
    items = tensors.items()
    return {name: StoredTensor(file, offset_in_file(t), t.dtype, (*t.shape,)) for name, t in items}
