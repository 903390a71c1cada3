"""Hugging Face model folders: loading, saving and rounding."""

import copy
from pathlib import Path
from typing import Any, Literal

import torch
from safetensors import safe_open
from torch import Tensor

from lacuna import ranks

Dtype = Literal["bfloat16", "float16", "float32"]


def _transformers() -> Any:
    import transformers  # takes seconds, which commands that load no model should not pay

    transformers.logging.disable_progress_bar()
    return transformers


def load_model(folder: Path, dtype: Dtype) -> Any:
    """Load a causal LM that has forgotten its path. On CPU it computes in fp32."""
    device = ranks.device()
    model = _transformers().AutoModelForCausalLM.from_pretrained(
        folder, dtype="float32" if device.type == "cpu" else dtype, local_files_only=True
    )
    model.name_or_path = model.config.name_or_path = ""
    return model.to(device).eval()


def load_tokenizer(folder: Path) -> Any:
    """Load a tokenizer that has forgotten its path."""
    tokenizer = _transformers().AutoTokenizer.from_pretrained(folder, local_files_only=True)
    tokenizer.name_or_path = ""
    for key, value in list(tokenizer.init_kwargs.items()):
        if isinstance(value, str | Path) and str(value).startswith(str(folder)):
            del tokenizer.init_kwargs[key]
    return tokenizer


def save_model(model: Any, tokenizer: Any, folder: Path, dtype: Dtype) -> None:
    _transformers()
    copy.deepcopy(model).to("cpu", getattr(torch, dtype)).save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def as_saved(model: Any, dtype: Dtype) -> Any:
    """The model that saving in `dtype` and loading would give. It may be `model` itself."""
    target = getattr(torch, dtype)
    if model.dtype == target:
        return model
    rounded = copy.deepcopy(model)
    for weight in rounded.parameters():
        weight.data.copy_(weight.data.to(target))
    return rounded


def read_tensor(file: Path, name: str) -> Tensor:
    """One tensor of a safetensors file."""
    with safe_open(file, "pt") as tensors:
        return tensors.get_tensor(name)


def tensor_names(file: Path) -> list[str]:
    with safe_open(file, "pt") as tensors:
        return list(tensors.keys())
