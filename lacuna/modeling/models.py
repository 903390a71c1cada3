"""Hugging Face model folders: loading, saving and rounding."""

import sys
from pathlib import Path
from typing import Any, Literal

import torch
from safetensors import SafetensorError

from lacuna.common.errors import Diverged, InputError
from lacuna.distributed import heartbeat, ranks
from lacuna.modeling import copies
from lacuna.modeling.types import CausalLM, Tokenizer
from lacuna.modeling.weight_files import TensorFiles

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
    # Every forward pass reaches the embedding, also one that starts at `base_model`.
    model.get_input_embeddings().register_forward_pre_hook(heartbeat.beat)
    return model.eval()


def load_model(folder: Path, dtype: Dtype) -> Any:
    """The same on this rank's device, and in fp32 on a CPU."""
    return _read_for_device(folder, dtype).to(ranks.device())


def open_model(folder: Path, dtype: Dtype) -> Any:
    """As `load_model`, but parked on the folder's files, which must outlast the model."""
    model = _read_for_device(folder, dtype)
    copies.park_on_files(model, TensorFiles(folder), ranks.device())
    return model


def _read_for_device(folder: Path, dtype: Dtype) -> Any:
    return read_model(folder, "float32" if ranks.device() == ranks.CPU else dtype)


def meta_model(folder: Path) -> Any:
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


def context_length(model: CausalLM) -> int:
    """The most tokens that a model reads."""
    return getattr(model.config.get_text_config(), "max_position_embeddings", None) or sys.maxsize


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


def save_model(model: CausalLM, tokenizer: Tokenizer, folder: Path, dtype: Dtype) -> None:
    _transformers()
    saved = copies.with_weights(
        model, lambda _name, weight: copies.value_of(weight).to(ranks.CPU, getattr(torch, dtype))
    )
    saved.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


@torch.no_grad()
def round_weights(model: CausalLM, dtype: Dtype) -> None:
    """Give a model the values that saving it in `dtype` and loading it again would."""
    for weight in model.parameters():
        if weight.dtype != getattr(torch, dtype):
            weight.copy_(weight.to(getattr(torch, dtype)))


@torch.no_grad()
def require_finite(model: CausalLM, dtype: Dtype | None = None) -> None:
    """Raise `Diverged` unless all weights are finite. `dtype` is what they were rounded to."""
    weights = dict(model.named_parameters())
    extremes = torch.stack([torch.stack(each.aminmax()).float() for each in weights.values()])
    for name, finite in zip(weights, extremes.isfinite().all(1).tolist(), strict=True):
        if not finite:
            raise Diverged(f"{name} is not finite" + (f" in {dtype}" if dtype else ""))
