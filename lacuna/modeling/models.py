"""Loads, saves and rounds Hugging Face models."""

import copy
import json
import sys
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from safetensors import SafetensorError

from lacuna.common import heartbeat
from lacuna.common.errors import Diverged, InputError
from lacuna.common.lazy import LazyMapping
from lacuna.common.parallel import Dtype
from lacuna.distributed import ranks
from lacuna.distributed.failures import failure_cause
from lacuna.modeling import copies
from lacuna.modeling.families import is_tested
from lacuna.modeling.products import use_fastest_products
from lacuna.modeling.side_files import GENERATION_CONFIG, stored_template
from lacuna.modeling.types import CausalLM, Tokenizer
from lacuna.modeling.weight_files import TensorFiles

_LOCAL = {"local_files_only": True, "trust_remote_code": False}


def _transformers() -> ModuleType:
    import transformers  # takes seconds, which commands that load no model should not pay

    transformers.logging.disable_progress_bar()
    return transformers


def read_model(folder: Path, dtype: Dtype, auto_class: str = "AutoModelForCausalLM") -> CausalLM:
    """Load a model into main memory. Its path is erased, since methods must not learn it."""
    try:
        model, loading = getattr(_transformers(), auto_class).from_pretrained(
            folder, dtype=dtype, output_loading_info=True, ignore_mismatched_sizes=True, **_LOCAL
        )
    except ImportError as error:  # a quantised checkpoint needs its library, which this names
        raise InputError(f"{folder}: cannot be loaded: {' '.join(str(error).split())}") from None
    except (OSError, RuntimeError, SafetensorError, ValueError) as error:
        if failure_cause(error):
            raise
        raise InputError(f"{folder}: cannot be loaded: {str(error).splitlines()[0]}") from None
    # transformers would fill missing and mismatched tensors with random weights.
    if loading["missing_keys"]:
        raise InputError(f"{folder}: {min(loading['missing_keys'])} is missing")
    if loading["mismatched_keys"]:
        name, stored, needed = min(loading["mismatched_keys"])
        raise InputError(f"{folder}: {name} has the shape {[*stored]}, but needs {[*needed]}")
    use_fastest_products(model)
    model.name_or_path = model.config.name_or_path = ""
    # Every forward pass reaches the embedding, also one that starts at `base_model`.
    model.get_input_embeddings().register_forward_pre_hook(heartbeat.beat)
    if not is_tested(model.eval()) and _reads_ahead(model):
        raise InputError(f"{folder}: is no causal language model, since it attends to later tokens")
    return model


@torch.no_grad()
def _reads_ahead(model: CausalLM) -> bool:
    one, other = (model(input_ids=torch.tensor([[5, 6, last]])).logits[0, 0] for last in (7, 8))
    return bool((one - other).abs().max() > 8 * torch.finfo(one.dtype).eps * one.abs().max() + 1e-4)


def read_config(folder: Path) -> Any:
    try:
        return _transformers().AutoConfig.from_pretrained(folder, **_LOCAL)
    except (OSError, ValueError) as error:
        raise _not_causal(folder, error) from None


def _not_causal(folder: Path, error: Exception) -> InputError:
    cause = "does not describe a causal language model that transformers knows"
    return InputError(f"{folder / 'config.json'}: {cause}: {str(error).splitlines()[0]}")


def load_model(folder: Path, dtype: Dtype) -> CausalLM:
    """Load a model on this rank's device. On a CPU it is widened to fp32."""
    return _read_for_device(folder, dtype).to(ranks.device())


def open_model(folder: Path, dtype: Dtype) -> CausalLM:
    """Load a model lazily from the folder's files, which must outlast the model."""
    model, files = _read_for_device(folder, dtype), TensorFiles(folder)
    stored: Mapping[str, torch.Tensor] = files
    half = {torch.bfloat16, torch.float16} & {tensor.dtype for tensor in files.stored.values()}
    if dtype != "float32" and not half:  # an fp32 checkpoint is rounded on a CPU as on a GPU
        round_weights(model, dtype)
        stored = LazyMapping(files.shapes, lambda name: files[name].to(getattr(torch, dtype)))
    copies.offload_to_files(model, stored, ranks.device())
    return model


def _read_for_device(folder: Path, dtype: Dtype) -> CausalLM:
    return read_model(folder, "float32" if ranks.device() == ranks.CPU else dtype)


def meta_model(folder: Path) -> CausalLM:
    """Build a folder's model on the meta device, with names and shapes but no weights."""
    config = read_config(folder)
    try:
        with torch.device("meta"):
            return _transformers().AutoModelForCausalLM.from_config(config, trust_remote_code=False)
    except ValueError as error:
        raise _not_causal(folder, error) from None


def context_length(model: CausalLM) -> int:
    """Return the most tokens that a model can read."""
    return context_of(model.config)


def context_of(config: Any) -> int:
    return getattr(config.get_text_config(), "max_position_embeddings", None) or sys.maxsize


def stop_tokens(folder: Path) -> list[int]:
    """Return the tokens at which a folder's generation_config.json ends a reply."""
    file = folder / GENERATION_CONFIG
    return token_list(json.loads(file.read_bytes()).get("eos_token_id")) if file.exists() else []


def token_list(ids: int | list[int] | None) -> list[int]:
    """Return the tokens of a config's key, which may hold one, several or none."""
    return [] if ids is None else [ids] if isinstance(ids, int) else ids


def load_tokenizer(folder: Path) -> Tokenizer:
    """Load a tokenizer. Its path is erased, since methods must not learn it."""
    tokenizer = _transformers().AutoTokenizer.from_pretrained(folder, **_LOCAL)
    tokenizer.name_or_path = ""
    tokenizer.chat_template = tokenizer.chat_template or stored_template(folder)
    for key, value in list(tokenizer.init_kwargs.items()):
        if isinstance(value, str | Path) and str(value).startswith(str(folder)):
            del tokenizer.init_kwargs[key]
    return tokenizer


def save_model(model: CausalLM, tokenizer: Tokenizer, folder: Path, dtype: Dtype) -> None:
    """Save a model anew. One that came from a user's folder is saved by `save_changed`."""
    _transformers()
    stored = getattr(torch, dtype)
    saved = copies.with_weights(model, lambda _, w: copies.value_of(w).to(ranks.CPU, stored))
    save_on_any_rank(saved, folder)
    tokenizer.save_pretrained(folder)


def save_on_any_rank(model: CausalLM, folder: Path, **options: Any) -> None:
    """Call `save_pretrained`, which would silently write nothing on a rank other than 0."""
    saver: Any = copy.copy(model)
    saver.should_save_on_this_rank = lambda _is_main_process: True
    saver.save_pretrained(folder, **options)


@torch.no_grad()
def round_weights(model: CausalLM, dtype: Dtype) -> None:
    """Round a model's weights in place, as saving them in `dtype` would."""
    for weight in model.parameters():
        if weight.dtype != getattr(torch, dtype):
            weight.copy_(weight.to(getattr(torch, dtype)))


@torch.no_grad()
def require_finite(model: CausalLM, dtype: Dtype | None = None) -> None:
    """Raise `Diverged` unless all weights are finite. `dtype` is what they were rounded to."""
    weights = dict(model.named_parameters())
    extremes = torch.stack([torch.stack(weight.aminmax()).float() for weight in weights.values()])
    for name, finite in zip(weights, extremes.isfinite().all(1).tolist(), strict=True):
        if not finite:
            raise Diverged(f"{name} is not finite" + (f" in {dtype}" if dtype else ""))
