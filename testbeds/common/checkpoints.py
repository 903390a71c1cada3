"""Turns what trainers, wrappers and peft save into a plain Hugging Face folder."""

import json
import re
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock
from safetensors.torch import save_file

from lacuna.common.errors import InputError, about
from lacuna.common.files import cache_folder, hash_json
from lacuna.common.iterables import group_by
from lacuna.modeling.models import ADAPTER_CONFIG, save_model
from lacuna.modeling.weight_files import TensorFiles, has_weights
from lacuna.testbeds.common import adapters, hub
from lacuna.testbeds.common.model_files import checked_tokenizer, copy_settings, has_tokenizer
from lacuna.testbeds.common.storing import new_folder

_WRAPPER = re.compile(
    r"^(?:module\.|_orig_mod\.|base_model\.model\.)+"
    r"|(?<=\.)(?:_orig_mod|_checkpoint_wrapped_module|_fsdp_wrapped_module)\."
)
"""What DDP, DeepSpeed, torch.compile, peft and FSDP add to the names of a model's weights."""


def find_checkpoint(use: str, revision: str | None, base: Path) -> tuple[Path, dict[str, str]]:
    """Return a whole model's folder, and the commit of each repository that it came from.

    An adapter is merged into the base that it names, and the result is kept in the user's cache.
    """
    folder, sources = hub.find_model(use, revision, base)
    if not is_adapter(folder):
        return unwrapped(folder), sources
    with about(folder):
        if not (named := adapters.base_of(folder)):
            raise InputError(f"{ADAPTER_CONFIG}: base_model_name_or_path: names no model")
        with about(f"{ADAPTER_CONFIG}: base_model_name_or_path"):
            whole, more = hub.find_model(named, None, Path() if Path(named).is_dir() else base)
            whole = unwrapped(whole)

        def merge(out: Path) -> None:
            tokenizer = checked_tokenizer(folder if has_tokenizer(folder) else whole)
            save_model(adapters.merged(folder, whole), tokenizer, out, "float32")

        return _cached(merge, folder, whole), sources | more


def is_adapter(folder: Path) -> bool:
    """Return whether a folder holds a peft adapter, and no whole model."""
    return (folder / ADAPTER_CONFIG).exists() and not has_weights(folder)


def unwrapped(folder: Path) -> Path:
    """Return a model's folder or, if a wrapper renamed its weights, a copy with plain names."""
    if not has_weights(folder):
        steps = sorted(folder.glob("checkpoint-*"), key=lambda path: (len(path.name), path.name))
        if steps:
            raise InputError(f"{folder}: holds only checkpoints; name one, such as {steps[-1]}")
        return folder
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


def file_stamps(*folders: Path) -> list[tuple[str, int, int]]:
    """Identify models by their files' sizes and times, to avoid reading the weights."""
    paths = (path for folder in folders for path in sorted(folder.resolve().iterdir()))
    return [(str(p), p.stat().st_size, p.stat().st_mtime_ns) for p in paths if p.is_file()]


def _cached(write: Callable[[Path], None], *sources: Path) -> Path:
    out = cache_folder() / "models" / hash_json(file_stamps(*sources))[:16]
    out /= sources[0].resolve().name
    out.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(out.parent / ".lock"):
        if not out.exists():
            with new_folder(out) as folder:
                write(folder)
    return out
