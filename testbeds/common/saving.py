"""Saves a model as the folder that it came from, with the tensors that have changed.

`save_pretrained` would write only what was loaded, and so drop a vision tower or a further head.
"""

import json
import re
import shutil
from collections.abc import Iterator, Mapping
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from lacuna.common.errors import WorkError
from lacuna.common.parallel import Dtype
from lacuna.modeling import copies
from lacuna.modeling.models import meta_model, read_config, stop_tokens
from lacuna.modeling.side_files import GENERATION_CONFIG, copy_side_files
from lacuna.modeling.types import CausalLM
from lacuna.modeling.weight_files import TensorFiles, write_weights
from lacuna.testbeds.common.model_files import stored_dtype

_NOT_OF_THE_PREDICTIONS = ("_name_or_path", "architectures", "dtype", "use_cache")
_CONSTANT = re.compile(
    r"\.(attn|attention)\.(masked_)?bias$|\.(inv_freq|position_ids|causal_mask)$"
)
"""Older checkpoints store these, which no training changes."""


def save_changed(model: CausalLM, source: Path, tokenizer: Path, out: Path, dtype: Dtype) -> None:
    """Write the folder `source` with the weights of `model`, which was scored in `dtype`.

    `tokenizer` is the folder that says how the model is prompted, and where its replies end.
    """
    files, config, scored = TensorFiles(source), read_config(source), getattr(torch, dtype)
    rounded = copies.with_weights(model, lambda _, w: copies.value_of(w).to("cpu", scored))
    changed = _under_stored_names(rounded, files)
    converts = dtype != stored_dtype(files)

    def value(name: str) -> Tensor:
        if name not in files:
            return changed[name].clone()
        old = files[name]
        if converts and old.is_floating_point():
            old = old.to(scored)
        return _updated(old, changed[name].cpu()) if name in changed else old.clone()

    copy_side_files(source, tokenizer, out)
    write_weights(files, [*files, *(changed.keys() - files.keys())], lambda n: (n, value(n)), out)
    if set(stop_tokens(tokenizer)) - set(stop_tokens(source)):
        shutil.copyfile(tokenizer / GENERATION_CONFIG, out / GENERATION_CONFIG)
    # transformers serves a model in its config's dtype, and rounding can undo a small edit.
    settings = _changed_settings(model, meta_model(source))
    if converts or config.dtype not in (None, torch.float32, scored):
        settings["dtype"] = dtype
    if settings:
        _update_config(out / "config.json", settings)


def unused_parts(folder: Path) -> list[str]:
    """Name the stored modules that no text passes through, such as a vision tower."""
    model: Any = meta_model(folder)
    files, state = TensorFiles(folder), model.state_dict(keep_vars=True)
    is_multimodal = model.config.get_text_config() is not model.config
    modules = (model.get_decoder(), model.get_output_embeddings()) if is_multimodal else (model,)
    of_text = {id(t) for module in modules for t in module.state_dict(keep_vars=True).values()}
    loaded, _ = _loaded_names(model, files)
    used = {name for name, (own, _) in loaded.items() if id(state[own]) in of_text}
    within = {prefix for name in used for prefix in _prefixes(name)}
    unused = (name for name in files if name not in used and not _CONSTANT.search(name))
    return sorted({next((p for p in _prefixes(name) if p not in within), name) for name in unused})


def _prefixes(name: str) -> Iterator[str]:
    return accumulate(name.split("."), "{}.{}".format)


def _loaded_names(model: Any, files: TensorFiles) -> tuple[dict[str, tuple[str, bool]], list[Any]]:
    """Map each stored tensor that is loaded to its name in the model, and whether it is converted.

    Also return the steps of that conversion which were taken.
    """
    from transformers import conversion_mapping
    from transformers import core_model_loading as loading

    state, prefix = model.state_dict(), model.base_model_prefix
    steps = conversion_mapping.get_model_conversion_mapping(model)
    renamings = [step for step in steps if isinstance(step, loading.WeightRenaming)]
    converters = [step for step in steps if isinstance(step, loading.WeightConverter)]
    loaded = {}
    for name in files:
        own, converted = loading.rename_source_key(name, renamings, converters, prefix, state)
        if own in state:
            loaded[name] = own, bool(converted)
        elif name in state:
            loaded[name] = name, False
    return loaded, [step for step in steps if step.was_used()]


def _under_stored_names(model: Any, files: TensorFiles) -> dict[str, Tensor]:
    """Return a model's tensors as `files` stores them, which undoes what loading does to those."""
    from transformers import core_model_loading as loading

    state, prefix = model.state_dict(), model.base_model_prefix
    loaded, steps = _loaded_names(model, files)
    stored = {name: state[own] for name, (own, converted) in loaded.items() if not converted}
    # The others were fused or split on loading, as experts are. Tied weights may be stored once.
    placed = {tensor.data_ptr() for tensor in stored.values()}
    others = {name: tensor for name, tensor in state.items() if tensor.data_ptr() not in placed}
    model._weight_conversions = steps
    for name, tensor in loading.revert_weight_conversion(model, others).items():
        spellings = (name, f"{prefix}.{name}", name.removeprefix(f"{prefix}."))
        found = next(filter(files.__contains__, spellings), None)
        # Only a head that an adapter has untied from the embedding is new.
        if not found and tensor.data_ptr() != model.get_output_embeddings().weight.data_ptr():
            raise WorkError(f"{files.source}: has no tensor that the changed {name} could replace")
        stored[found or name] = tensor
    return stored


def _updated(old: Tensor, new: Tensor) -> Tensor:
    """Return `old` with the entries that have changed, in its own dtype if that rounds none."""
    if old.shape == new.shape:
        updated = torch.where(old.to(new.dtype) == new, old, new.to(old.dtype))
        if torch.equal(updated.to(new.dtype), new):
            return updated.contiguous()
    return new.clone(memory_format=torch.contiguous_format)


def _changed_settings(model: CausalLM, source: CausalLM) -> dict[str, Any]:
    """Return the keys in which a model's config is not its source's, such as `vocab_size`."""
    configs = (each.config.get_text_config() for each in (model, source))
    new, old = (json.loads(config.to_json_string(use_diff=False)) for config in configs)
    return {k: v for k, v in new.items() if v != old.get(k) and k not in _NOT_OF_THE_PREDICTIONS}


def _update_config(file: Path, settings: Mapping[str, Any]) -> None:
    config = json.loads(file.read_bytes())
    config.get("text_config", config).update(settings)
    for key in settings.keys() & {"dtype", "tie_word_embeddings"}:
        config[key] = settings[key]  # a multimodal config has these at its top too
    if "dtype" in settings:
        config.pop("torch_dtype", None)
    file.write_text(json.dumps(config, indent=2) + "\n")
