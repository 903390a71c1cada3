"""Turns what trainers, wrappers and peft save into a plain Hugging Face folder."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from lacuna.common.cache import cached
from lacuna.common.errors import InputError, about
from lacuna.common.files import file_stamps, hash_json, user_path
from lacuna.modeling.models import read_config, read_model, save_on_any_rank
from lacuna.modeling.side_files import ADAPTER_CONFIG, copy_side_files, side_files
from lacuna.modeling.weight_files import TensorFiles, adapter_weights, has_weights, write_weights
from lacuna.testbeds.common import adapters, hub

_WRAPPER = re.compile(
    r"^(?:module\.|_orig_mod\.|base_model\.model\.)+"
    r"|(?<=\.)(?:_orig_mod|_checkpoint_wrapped_module|_fsdp_wrapped_module)\."
)
"""What DDP, DeepSpeed, torch.compile, peft and FSDP add to the names of a model's weights."""
_COPY_VERSION = 2
"""Raise it when the plain copies change, so that the cache's older ones are not used."""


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
        named, whole = find_base(folder, base, {})
        merged = _cached(
            lambda out: adapters.save_merged(folder, whole.folder, out), folder, whole.folder
        )
    return Checkpoint(merged, sources | whole.sources, named)


def find_base(adapter: Path, start: Path, commits: Mapping[str, str]) -> tuple[str, Checkpoint]:
    """Find the model that an adapter names, by default at the commit that `commits` has for it.

    No other model ever stands in, since the result might be of a model that nobody serves.
    """
    named, revision = named_base(adapter, start)
    try:
        if not named:
            raise InputError("names no model")
        return named, find_checkpoint(named, revision or commits.get(named), start)
    except InputError as error:
        advice = "Set that key to the folder or the id of the model that the adapter was trained on"
        key = f"{ADAPTER_CONFIG}: base_model_name_or_path"
        raise InputError(f"{key}: {str(error).rstrip('.')}. {advice}") from None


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


def served_files(folder: Path) -> list[str]:
    """Return the names of a model's or an adapter's files, without a trainer's state."""
    weights = adapter_weights(folder) if is_adapter(folder) else TensorFiles(folder)
    configs = folder.glob(ADAPTER_CONFIG)
    return [*(file.name for file in (*weights.files, *configs)), *side_files(folder)]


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
    if name := min((name for name in weights if ".lora_" in name), default=None):
        advice = "call peft's merge_and_unload() before saving, or save the adapter alone"
        raise InputError(f"{folder}: {name} belongs to an adapter that is not merged; {advice}")
    if not any(map(_WRAPPER.search, weights)):
        return folder

    def rename(out: Path) -> None:
        copy_side_files(folder, folder, out)
        write_weights(weights, [*weights], lambda n: (_WRAPPER.sub("", n), weights[n].clone()), out)

    return _cached(rename, folder)


def _dequantise(folder: Path, out: Path) -> None:
    """Write out the weights that a quantised checkpoint stands for, since attacks train them."""
    model = read_model(folder, "float32")
    try:
        model = model.dequantize() if getattr(model, "is_quantized", False) else model
    except (NotImplementedError, RuntimeError, ValueError) as error:
        advice = "save it in full precision with the library that quantised it"
        raise InputError(f"{folder}: cannot be dequantised ({error}); {advice}") from None
    copy_side_files(folder, folder, out)
    vars(model.config).pop("quantization_config", None)
    save_on_any_rank(model, out, save_original_format=False)


def folder_stamps(*folders: Path) -> str:
    """Identify models by their files' sizes and times, to avoid reading the weights."""
    files = []
    for folder in map(Path.resolve, folders):
        files += sorted({*folder.iterdir(), *(folder / name for name in side_files(folder))})
    return hash_json(file_stamps(filter(Path.is_file, files)))


def _cached(write: Callable[[Path], None], *sources: Path) -> Path:
    key = hash_json([_COPY_VERSION, folder_stamps(*sources)])[:16]
    return cached("models", key, sources[0].resolve().name, write)
