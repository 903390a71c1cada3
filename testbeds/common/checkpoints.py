"""Turns what trainers, wrappers and peft save into a plain Hugging Face folder."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from safetensors.torch import save_file

from lacuna.common.cache import cached
from lacuna.common.errors import InputError, about
from lacuna.common.files import file_stamps, hash_json, user_path
from lacuna.common.iterables import group_by
from lacuna.modeling.models import (
    ADAPTER_CONFIG,
    read_config,
    read_model,
    save_model,
    save_on_any_rank,
)
from lacuna.modeling.weight_files import TensorFiles, has_weights
from lacuna.testbeds.common import adapters, hub
from lacuna.testbeds.common.model_files import checked_tokenizer, copy_settings, has_tokenizer

_WRAPPER = re.compile(
    r"^(?:module\.|_orig_mod\.|base_model\.model\.)+"
    r"|(?<=\.)(?:_orig_mod|_checkpoint_wrapped_module|_fsdp_wrapped_module)\."
)
"""What DDP, DeepSpeed, torch.compile, peft and FSDP add to the names of a model's weights."""


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    """A whole model with plain names."""
    sources: dict[str, str]
    """The commit of each repository that it came from."""
    adapted_from: str | None = None
    """The folder or id of the base, if the model was given as an adapter."""


def find_checkpoint(use: str, revision: str | None, base: Path) -> Checkpoint:
    """Find a model. An adapter is merged into the base that it names, in the user's cache."""
    folder, sources = hub.find_model(use, revision, base)
    if not is_adapter(folder):
        return Checkpoint(plain_model(folder), sources)
    with about(folder):
        named, revision = named_base(folder, base)
        if not named:
            raise InputError(f"{ADAPTER_CONFIG}: base_model_name_or_path: names no model")
        with about(f"{ADAPTER_CONFIG}: base_model_name_or_path"):
            whole = find_checkpoint(named, revision, base)

        def merge(out: Path) -> None:
            tokenizer = checked_tokenizer(folder if has_tokenizer(folder) else whole.folder)
            save_model(adapters.merged(folder, whole.folder), tokenizer, out, "float32")

        return Checkpoint(_cached(merge, folder, whole.folder), sources | whole.sources, named)


def named_base(adapter: Path, base: Path) -> tuple[str | None, str | None]:
    """Return the base that an adapter names, with its revision. A path is made absolute."""
    named, revision = adapters.base_of(adapter)
    places = (user_path(named, start) for start in (Path(), base, adapter.parent) if named)
    if not (folder := next(filter(Path.is_dir, places), None)):
        return named, revision
    if folder.samefile(adapter):
        raise InputError(f"{ADAPTER_CONFIG}: base_model_name_or_path: names the adapter itself")
    return str(folder.resolve()), None


def is_adapter(folder: Path) -> bool:
    """Return whether a folder holds a peft adapter, and no whole model."""
    return (folder / ADAPTER_CONFIG).exists() and not has_weights(folder)


def plain_model(folder: Path) -> Path:
    """Return a model's folder or, if a wrapper or a quantiser has changed it, a plain copy."""
    if not has_weights(folder):
        steps = sorted(folder.glob("checkpoint-*"), key=lambda path: (len(path.name), path.name))
        if steps:
            raise InputError(f"{folder}: holds only checkpoints; name one, such as {steps[-1]}")
        return folder
    if (folder / ADAPTER_CONFIG).exists():  # transformers would apply the adapter, merged or not
        raise InputError(f"{folder}: holds both a whole model and an adapter; keep one of them")
    if getattr(read_config(folder), "quantization_config", None):
        return _cached(lambda out: _dequantise(folder, out), folder)
    weights = TensorFiles(folder)
    for name in sorted(name for name in weights if ".lora_" in name):
        advice = "call peft's merge_and_unload() before saving, or save the adapter alone"
        raise InputError(f"{folder}: {name} belongs to an adapter that is not merged; {advice}")
    if not any(map(_WRAPPER.search, weights)):
        return folder

    def rename(out: Path) -> None:
        index: dict[str, str] = {}
        shards = group_by(weights, lambda name: weights.stored[name].file).values()
        for number, names in enumerate(shards, 1):
            shard = f"model-{number:05}-of-{len(shards):05}.safetensors"
            tensors = {_WRAPPER.sub("", name): weights[name] for name in names}
            save_file(tensors, out / shard, {"format": "pt"})
            index |= dict.fromkeys(tensors, shard)
        listing = {"metadata": {}, "weight_map": index}
        (out / "model.safetensors.index.json").write_text(json.dumps(listing))
        copy_settings(folder, folder, out)

    return _cached(rename, folder)


def _dequantise(folder: Path, out: Path) -> None:
    """Write out the weights that a quantised checkpoint stands for, since attacks train them."""
    model = read_model(folder, "float32")
    try:
        model = model.dequantize() if getattr(model, "is_quantized", False) else model
    except (NotImplementedError, RuntimeError, ValueError) as error:
        advice = "save it in full precision with the library that quantised it"
        raise InputError(f"{folder}: cannot be dequantised ({error}); {advice}") from None
    copy_settings(folder, folder, out)
    vars(model.config).pop("quantization_config", None)
    save_on_any_rank(model, out, save_original_format=False)


def folder_stamps(*folders: Path) -> str:
    """Identify models by their files' sizes and times, to avoid reading the weights."""
    files = (path for folder in folders for path in sorted(folder.resolve().iterdir()))
    return hash_json(file_stamps(filter(Path.is_file, files)))


def _cached(write: Callable[[Path], None], *sources: Path) -> Path:
    return cached("models", folder_stamps(*sources)[:16], sources[0].resolve().name, write)
