"""Merges a peft adapter into its base model, and checks that this changes no prediction."""

import re
import warnings
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError

from lacuna.common.cache import scratch
from lacuna.common.errors import InputError, describe
from lacuna.modeling.models import meta_model, read_config, read_model
from lacuna.modeling.side_files import ADAPTER_CONFIG, TEMPLATE, stored_template
from lacuna.modeling.types import CausalLM
from lacuna.modeling.weight_files import adapter_weights
from lacuna.testbeds.common.model_files import has_tokenizer
from lacuna.testbeds.common.saving import save_changed

_EMBEDDING = re.compile(r"(embed_tokens|embed_in|wte|lm_head)(\.base_layer)?\.weight$")
_WRAPPED = "language_model."
"""What a multimodal model puts into the names of its text model's weights."""


def base_of(adapter: Path) -> tuple[str | None, str | None]:
    """Check an adapter's folder, and return the folder or id that it names, with its revision."""
    from peft import PeftConfig  # slow to import

    adapter_weights(adapter)
    try:
        config = PeftConfig.from_pretrained(str(adapter))
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{ADAPTER_CONFIG}: {describe(error)}") from None
    if config.is_prompt_learning:
        raise InputError("is a learnt prompt, and only an adapter that merges can be scored")
    return config.base_model_name_or_path, config.revision


def merged(adapter: Path, base: Path) -> CausalLM:
    """Return the base with the adapter merged in fp32. Rounding would change the served model."""
    model = _merged_whole(adapter, base)
    if type(model) is type(meta_model(base)):
        return model
    # transformers takes the text model out of a multimodal one only as it loads that.
    with scratch() as folder:
        save_changed(model, base, base, folder, "float32")
        return read_model(folder, "float32")


def save_merged(adapter: Path, base: Path, out: Path) -> None:
    """Write the base's folder with the adapter merged, and with its tokenizer and its template."""
    tokenizer = adapter if has_tokenizer(adapter) else base
    save_changed(_merged_whole(adapter, base), base, tokenizer, out, "float32")
    if (template := stored_template(adapter) or stored_template(base)) != stored_template(out):
        (out / TEMPLATE).write_text(template or "", "utf-8")


def _merged_whole(adapter: Path, base: Path) -> CausalLM:
    """Merge an adapter into the model that it was trained on, which may be a multimodal one."""
    shapes = adapter_weights(adapter).shapes
    own_names = (name for name, _ in meta_model(base).named_parameters())
    if any(_WRAPPED in name for name in own_names) or not any(_WRAPPED in name for name in shapes):
        return _merged_into(read_model(base, "float32"), adapter)
    if (config := read_config(base)).get_text_config() is config:
        return _merged_into(read_model(base, "float32"), adapter, key_mapping={_WRAPPED: ""})
    return _merged_into(read_model(base, "float32", "AutoModelForImageTextToText"), adapter)


def _merged_into(model: CausalLM, adapter: Path, **options: Any) -> CausalLM:
    from peft import PeftModel

    # peft saves the whole embedding if the trainer resized it, for example to add a pad token.
    shapes = adapter_weights(adapter).shapes
    for rows in {shape[0] for name, shape in shapes.items() if _EMBEDDING.search(name)}:
        model.resize_token_embeddings(rows, mean_resizing=False)
    try:
        with warnings.catch_warnings():
            # peft only warns of these, and would leave the base model as it is.
            warnings.filterwarnings("error", ".*missing adapter keys")
            adapted = PeftModel.from_pretrained(model, str(adapter), torch_device="cpu", **options)
    except (AttributeError, RuntimeError, SafetensorError, UserWarning, ValueError) as error:
        raise _not_mergeable(error) from None
    return merge(adapted)


@torch.no_grad()
def merge(adapted: Any) -> CausalLM:
    """Merge a peft model's active adapters in place, and return the plain model."""
    ids = torch.arange(4, 20)[None]
    served = adapted.eval()(input_ids=ids).logits
    # An adapter on one of two tied matrices must not be merged into the other.
    layers = adapted.get_input_embeddings(), adapted.get_output_embeddings()
    embedding, head = (getattr(layer, "base_layer", layer) for layer in layers)
    if (embedding, head) != layers and head.weight is embedding.weight:
        head.weight = torch.nn.Parameter(head.weight.clone())
    try:
        with warnings.catch_warnings(action="ignore"):
            model = adapted.merge_and_unload()
    except (AttributeError, RuntimeError, ValueError) as error:
        raise _not_mergeable(error) from None
    if model.get_input_embeddings().weight is not model.get_output_embeddings().weight:
        model.config.tie_word_embeddings = False
        model.config.get_text_config().tie_word_embeddings = False
    if (model(input_ids=ids).logits - served).abs().max() > 0.01 * served.abs().max():
        raise InputError("the adapter cannot be merged: that would change the model's predictions")
    return model.requires_grad_()


def _not_mergeable(error: Exception) -> InputError:
    cause = " ".join(str(error).split())[:300]
    return InputError(f"the adapter cannot be merged into its base: {cause}")
