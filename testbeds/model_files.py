"""The files of a Hugging Face folder, checked without loading its weights."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from lacuna.errors import InputError, describe
from lacuna.models import Dtype, load_tokenizer
from lacuna.weight_files import TensorFiles

_DTYPES: dict[torch.dtype, Dtype] = {torch.bfloat16: "bfloat16", torch.float16: "float16"}


def checked_weights(folder: Path, shapes: Mapping[str, tuple[int, ...]]) -> list[Path]:
    """The weight files, which must hold a tensor of each of these names and shapes."""
    weights = TensorFiles(folder)
    for name, shape in shapes.items():
        weights.require(name, shape, "the model needs")
    return weights.files


def stored_dtype(folder: Path) -> Dtype:
    """The dtype of most of the stored weights, which a config does not always tell."""
    sizes: Counter[torch.dtype] = Counter()
    for each in TensorFiles(folder).stored.values():
        sizes[each.dtype] += each.size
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
