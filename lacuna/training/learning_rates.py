"""Scales a learning rate to a model's width and the size of its weights."""

from statistics import median

from lacuna.common.iterables import evenly
from lacuna.modeling import copies
from lacuna.modeling.masks import block_matrices
from lacuna.modeling.types import CausalLM

_RATE = 0.77
"""The rate for weights of size 1 in a model of width 1."""
_LORA = 4.0
"""Under LoRA, alpha times this takes the width's place. Both factors are fitted to small models."""
_MATRICES = 32


def scaled_lr(model: CausalLM, lora_alpha: float | None = None) -> float:
    """Return a learning rate at which Adam moves the states of any model by a like, small share.

    A step changes a layer's output in proportion to the rate and the width, and the output itself
    is in proportion to the size of the weights. An adapter's step does not grow with the width.
    """
    matrices = evenly(list(block_matrices(model).values()), _MATRICES)
    size = median(float(copies.value_of(w).float().square().mean().sqrt()) for w in matrices)
    width = _LORA * lora_alpha if lora_alpha else model.config.get_text_config().hidden_size
    return float(f"{_RATE * size / width:.2g}")
