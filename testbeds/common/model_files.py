"""Checks and links the files of a Hugging Face folder, without loading its weights."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import torch

from lacuna.common.errors import InputError, describe
from lacuna.common.files import link
from lacuna.common.parallel import Dtype
from lacuna.modeling.models import load_tokenizer
from lacuna.modeling.side_files import copy_side_files
from lacuna.modeling.types import Tokenizer
from lacuna.modeling.weight_files import TensorFiles

HALF_DTYPES: dict[torch.dtype, Dtype] = {torch.bfloat16: "bfloat16", torch.float16: "float16"}
_VOCABULARIES = ("tokenizer.json", "vocab.*", "*.model", "tekken.json")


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
    return HALF_DTYPES.get(max(sizes, key=sizes.__getitem__), "float32")


def require_finite_files(folder: Path) -> None:
    """Refuse a model's folder if one of its weights is NaN or infinite."""
    weights = TensorFiles(folder)
    for name, stored in weights.stored.items():
        # Older checkpoints hold the attention mask's constant, which is minus infinity in fp16.
        checked = stored.size and stored.dtype.is_floating_point and "masked_bias" not in name
        if checked and not torch.stack(weights[name].aminmax()).isfinite().all():
            raise InputError(f"{folder}: {name} holds NaN or infinite weights")


def has_tokenizer(folder: Path) -> bool:
    return any(any(folder.glob(pattern)) for pattern in _VOCABULARIES)


def checked_tokenizer(folder: Path) -> Tokenizer:
    if not has_tokenizer(folder):
        advice = "copy them from the model that it was trained from"
        raise InputError(f"has no tokenizer files, such as tokenizer.json; {advice}")
    try:
        tokenizer = load_tokenizer(folder)
    except Exception as error:  # the tokenizers library raises plain exceptions
        raise InputError(f"its tokenizer cannot be read: {describe(error)}") from None
    # Without the right files, transformers makes a tokenizer that knows only special tokens.
    if not tokenizer.encode("a", add_special_tokens=False):
        raise InputError("has no tokenizer files that fit the model")
    if tokenizer.eos_token_id is None:
        raise InputError("its tokenizer has no end-of-text token")
    return tokenizer


def link_model(
    source: Path, weights: TensorFiles, tokenizer: Path, target: Path, *, lasting: bool
) -> None:
    """Link a model's weight files, and copy its side files with the tokenizer in `tokenizer`.

    Only `lasting` weights stay when the originals go. They are hard links, or else copies.
    """
    target.mkdir()
    for file in weights.files:
        if lasting:
            link(file, target / file.name)
        else:
            (target / file.name).symlink_to(file.resolve())
    copy_side_files(source, tokenizer, target)
