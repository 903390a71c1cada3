"""Checks and links the files of a Hugging Face folder, without loading its weights."""

import shutil
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import torch

from lacuna.common.errors import InputError, describe
from lacuna.common.files import link
from lacuna.modeling.models import Dtype, load_tokenizer
from lacuna.modeling.types import Tokenizer
from lacuna.modeling.weight_files import TensorFiles
from testbeds.common.hub import TOKENIZER_FILES

_DTYPES: dict[torch.dtype, Dtype] = {torch.bfloat16: "bfloat16", torch.float16: "float16"}


def checked_weights(folder: Path, shapes: Mapping[str, tuple[int, ...]]) -> TensorFiles:
    """Open a folder's weights, which must have a tensor of each of these names and shapes."""
    weights = TensorFiles(folder)
    for name, shape in shapes.items():
        weights.require(name, shape, "the model needs")
    return weights


def stored_dtype(weights: TensorFiles) -> Dtype:
    """Return the dtype of most of the weights, which a config does not always state."""
    sizes: Counter[torch.dtype] = Counter()
    for tensor in weights.stored.values():
        sizes[tensor.dtype] += tensor.size
    return _DTYPES.get(max(sizes, key=sizes.__getitem__), "float32")


def checked_tokenizer(folder: Path) -> Tokenizer:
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


def link_model(source: Path, weights: TensorFiles, tokenizer: Path, target: Path) -> None:
    """Link a model's weight files, and copy its config and the tokenizer in `tokenizer`."""
    for file in weights.files:
        link(file, target / file.name)
    configs = [*source.glob("config.json"), *source.glob("generation_config.json")]
    for file in {*configs, *(file for name in TOKENIZER_FILES for file in tokenizer.glob(name))}:
        shutil.copyfile(file, target / file.name)
