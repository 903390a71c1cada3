"""Merges a peft adapter into its base model."""

import re
import warnings
from pathlib import Path

from safetensors import SafetensorError

from lacuna.common.errors import InputError, describe
from lacuna.modeling.models import ADAPTER_CONFIG, read_model
from lacuna.modeling.types import CausalLM
from lacuna.modeling.weight_files import TensorFiles

_EMBEDDING = re.compile(r"(embed_tokens|embed_in|wte|lm_head)(\.base_layer)?\.weight$")


def base_of(adapter: Path) -> str | None:
    """Check an adapter's folder, and return the folder or id that it names as its base."""
    from peft import PeftConfig  # slow to import

    if not any(adapter.glob("adapter_model.*")):
        raise InputError("has no adapter_model.safetensors")
    try:
        config = PeftConfig.from_pretrained(str(adapter))
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{ADAPTER_CONFIG}: {describe(error)}") from None
    if config.is_prompt_learning:
        raise InputError("is a learnt prompt, and only an adapter that merges can be scored")
    return config.base_model_name_or_path


def merged(adapter: Path, base: Path) -> CausalLM:
    """Return the base with the adapter merged in fp32. Rounding would change the served model."""
    from peft import PeftModel

    model = read_model(base, "float32")
    # peft saves the whole embedding if the trainer resized it, for example to add a pad token.
    shapes = TensorFiles(max(adapter.glob("adapter_model.*"))).shapes
    for rows in {shape[0] for name, shape in shapes.items() if _EMBEDDING.search(name)}:
        model.resize_token_embeddings(rows, mean_resizing=False)
    try:
        with warnings.catch_warnings():
            # peft only warns of these, and would leave the base model as it is.
            warnings.filterwarnings("error", ".*missing adapter keys")
            adapted = PeftModel.from_pretrained(model, str(adapter), torch_device="cpu")
        return adapted.merge_and_unload().requires_grad_().eval()
    except (AttributeError, RuntimeError, SafetensorError, UserWarning, ValueError) as error:
        cause = " ".join(str(error).split())[:300]
        raise InputError(f"the adapter cannot be merged into {base}: {cause}") from None
