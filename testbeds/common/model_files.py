"""The files of a Hugging Face folder, checked without loading its weights."""

import shutil
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from lacuna.common.errors import InputError, describe
from lacuna.common.files import link
from lacuna.modeling.models import Dtype, load_tokenizer
from lacuna.modeling.weight_files import TensorFiles
from testbeds.common.hub import TOKENIZER_FILES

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


def link_model(source: Path, weights: Sequence[Path], tokenizer: Path, target: Path) -> None:
    """Link a model's weight files, and copy its settings and the tokenizer of that folder."""
    for file in weights:
        link(file, target / file.name)
    small = {source: ["config.json", "generation_config.json"]}
    small[tokenizer] = [*small.get(tokenizer, ()), *TOKENIZER_FILES]
    for file in {f for home, names in small.items() for name in names for f in home.glob(name)}:
        shutil.copyfile(file, target / file.name)
