"""Hugging Face model folders: loading, saving and rounding."""

import copy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import torch
from safetensors import SafetensorError

from lacuna import pulse, ranks
from lacuna.errors import InputError

Dtype = Literal["bfloat16", "float16", "float32"]


def _transformers() -> Any:
    import transformers  # takes seconds, which commands that load no model should not pay

    transformers.logging.disable_progress_bar()
    return transformers


def read_model(folder: Path, dtype: Dtype) -> Any:
    """A causal LM that has forgotten its path, in main memory and rounded to `dtype`."""
    try:
        model, found = _transformers().AutoModelForCausalLM.from_pretrained(
            folder,
            dtype=dtype,
            local_files_only=True,
            trust_remote_code=False,
            output_loading_info=True,
            ignore_mismatched_sizes=True,
        )
    except (OSError, SafetensorError) as error:
        raise InputError(f"{folder}: cannot be loaded: {str(error).splitlines()[0]}") from None
    # transformers fills such tensors with random weights.
    for name in sorted(found["missing_keys"]):
        raise InputError(f"{folder}: {name} is missing")
    for name, stored, needed in sorted(found["mismatched_keys"]):
        raise InputError(f"{folder}: {name} has the shape {[*stored]}, but needs {[*needed]}")
    model.name_or_path = model.config.name_or_path = ""
    model.register_forward_pre_hook(pulse.beat)
    return model.eval()


def parked_model(folder: Path, dtype: Dtype) -> Any:
    """The same in the dtype that this rank computes in, which on CPU is fp32.

    Weights that the files hold in that dtype stay mapped from them, so a node's ranks share them.
    """
    return read_model(folder, "float32" if ranks.device().type == "cpu" else dtype)


def on_device(model: Any) -> Any:
    """Move a parked model to this rank's device, in place."""
    return model if model.device.type == ranks.device().type else model.to(ranks.device())


def load_model(folder: Path, dtype: Dtype) -> Any:
    return on_device(parked_model(folder, dtype))


def outline_model(folder: Path) -> Any:
    """A folder's model with names and shapes but no weights."""
    transformers = _transformers()
    try:
        config = transformers.AutoConfig.from_pretrained(
            folder, local_files_only=True, trust_remote_code=False
        )
        with torch.device("meta"):
            return transformers.AutoModelForCausalLM.from_config(config, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"{folder / 'config.json'}: does not describe a causal language model that "
            f"transformers knows: {str(error).splitlines()[0]}"
        ) from None


def context_length(model: Any) -> int:
    """The most tokens that a model reads."""
    return getattr(model.config, "max_position_embeddings", None) or sys.maxsize


def load_tokenizer(folder: Path) -> Any:
    """Load a tokenizer that has forgotten its path."""
    tokenizer = _transformers().AutoTokenizer.from_pretrained(
        folder, local_files_only=True, trust_remote_code=False
    )
    tokenizer.name_or_path = ""
    for key, value in list(tokenizer.init_kwargs.items()):
        if isinstance(value, str | Path) and str(value).startswith(str(folder)):
            del tokenizer.init_kwargs[key]
    return tokenizer


def converted(model: Any, convert: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    """A copy with the weights that `convert` returns, which may be the model's own."""
    weights = {
        id(weight): torch.nn.Parameter(convert(weight.data), weight.requires_grad)
        for weight in model.parameters()
    }
    return copy.deepcopy(model, weights)


def save_model(model: Any, tokenizer: Any, folder: Path, dtype: Dtype) -> None:
    _transformers()
    converted(model, lambda weight: weight.to("cpu", getattr(torch, dtype))).save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def as_saved(model: Any, dtype: Dtype) -> Any:
    """The model that saving in `dtype` and loading would give. It may be `model` itself."""
    target = getattr(torch, dtype)
    if model.dtype == target:
        return model
    return converted(model, lambda weight: weight.to(target).to(weight.dtype, copy=True))
