"""Hugging Face model folders: loading, saving and rounding."""

import copy
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from lacuna import ranks
from lacuna.errors import InputError

Dtype = Literal["bfloat16", "float16", "float32"]


def _transformers() -> Any:
    import transformers  # takes seconds, which commands that load no model should not pay

    transformers.logging.disable_progress_bar()
    return transformers


def read_model(folder: Path, dtype: Dtype) -> Any:
    """A causal LM that has forgotten its path, in main memory and rounded to `dtype`."""
    model = _transformers().AutoModelForCausalLM.from_pretrained(
        folder, dtype=dtype, local_files_only=True, trust_remote_code=False
    )
    model.name_or_path = model.config.name_or_path = ""
    return model.eval()


def load_model(folder: Path, dtype: Dtype) -> Any:
    """The same on this rank's device. On CPU it computes in fp32."""
    device = ranks.device()
    return read_model(folder, "float32" if device.type == "cpu" else dtype).to(device)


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


class TensorFile(Mapping[str, Tensor]):
    """A safetensors file, from which each tensor is read when it is asked for."""

    def __init__(self, file: Path) -> None:
        self._file = file
        try:
            with safe_open(file, "pt") as tensors:
                names = tensors.keys()
                slices = {name: tensors.get_slice(name) for name in names}
                self.shapes = {name: tuple(each.get_shape()) for name, each in slices.items()}
                self.dtypes = {name: each.get_dtype() for name, each in slices.items()}
        except (OSError, SafetensorError) as error:
            raise InputError(f"{file}: missing, truncated or damaged: {error}") from None

    def __getitem__(self, name: str) -> Tensor:
        with safe_open(self._file, "pt") as tensors:
            return tensors.get_tensor(name)

    def __contains__(self, name: object) -> bool:
        return name in self.shapes

    def __iter__(self) -> Iterator[str]:
        return iter(self.shapes)

    def __len__(self) -> int:
        return len(self.shapes)
