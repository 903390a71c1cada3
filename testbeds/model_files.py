"""The files of a Hugging Face folder, checked without loading its weights."""

import json
import math
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lacuna.errors import InputError, describe
from lacuna.models import Dtype, TensorFile, load_tokenizer

_SINGLE = "model.safetensors"
_INDEX = "model.safetensors.index.json"
_DTYPES: dict[str, Dtype] = {"BF16": "bfloat16", "F16": "float16"}


def weight_files(folder: Path) -> list[Path]:
    """The single weight file, or else the index and its shards. Each must be whole."""
    if (folder / _SINGLE).is_file():
        TensorFile(folder / _SINGLE)
        return [folder / _SINGLE]
    if not (folder / _INDEX).is_file():
        raise InputError(f"{folder}: has neither {_SINGLE} nor {_INDEX}")
    try:
        homes = dict(json.loads((folder / _INDEX).read_bytes())["weight_map"])
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{folder / _INDEX}: truncated or damaged: {describe(error)}") from None
    shards = {}
    for name, shard in homes.items():
        if Path(shard).name != shard:
            raise InputError(f"{folder / _INDEX}: {name}: {shard!r} lies outside its folder")
        if shard not in shards:
            shards[shard] = TensorFile(folder / shard)
        if name not in shards[shard]:
            raise InputError(f"{folder / shard}: lacks {name}, which {_INDEX} says it holds")
    return [folder / _INDEX, *(folder / shard for shard in sorted(shards))]


def _shards(folder: Path) -> list[TensorFile]:
    return [TensorFile(file) for file in weight_files(folder) if file.name != _INDEX]


def checked_weights(folder: Path, shapes: Mapping[str, tuple[int, ...]]) -> list[Path]:
    """The weight files, which must hold a tensor of each of these names and shapes."""
    stored = {name: shape for shard in _shards(folder) for name, shape in shard.shapes.items()}
    for name, shape in shapes.items():
        if stored.get(name) != shape:
            found = f"has the shape {list(stored[name])}" if name in stored else "is missing"
            raise InputError(f"{folder}: {name} {found}, but the model needs {list(shape)}")
    return weight_files(folder)


def stored_dtype(folder: Path) -> Dtype:
    """The dtype of most of the stored weights, which a config does not always tell."""
    sizes: Counter[str] = Counter()
    for shard in _shards(folder):
        for name, shape in shard.shapes.items():
            sizes[shard.dtypes[name]] += math.prod(shape)
    return _DTYPES.get(max(sizes, key=sizes.__getitem__), "float32")


def checked_tokenizer(folder: Path) -> Any:
    try:
        tokenizer = load_tokenizer(folder)
    except Exception as error:  # the tokenizers library raises plain exceptions
        raise InputError(f"its tokenizer cannot be read: {describe(error)}") from None
    # Without its files, transformers makes a tokenizer that knows only special tokens.
    if not tokenizer.encode("a", add_special_tokens=False):
        raise InputError("has no tokenizer files")
    if tokenizer.eos_token_id is None:
        raise InputError("its tokenizer has no end-of-text token")
    return tokenizer
