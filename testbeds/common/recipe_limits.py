"""Refuses a recipe whose model or steps cannot fit this machine's memory. It loads no PyTorch.

The figures are lower bounds, so that a build that could succeed is never refused.
"""

from pathlib import Path

import psutil

from lacuna.common.errors import InputError
from lacuna.testbeds.common.recipe import Shape, TestbedRecipe

_FP32, _TRAINED = 4, 16
"""The bytes of a weight alone, and with its gradient and Adam's two moments."""
_SHORTEST_ROW = 10
"""The tokens that a question with its answer takes at least."""
_GPU_DRIVERS = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")


def check_shape(recipe: TestbedRecipe) -> None:
    """Check a recipe that trains from scratch. Another's size is known only once it is fetched."""
    if isinstance(shape := recipe.model, Shape):
        block = shape.hidden * (4 * shape.hidden + 3 * shape.mlp)
        weights = shape.layers * block + 2 * shape.vocabulary * shape.hidden
        check_memory(recipe, weights, shape.layers * (shape.mlp + 4 * shape.hidden))


def check_memory(recipe: TestbedRecipe, weights: int, activations: int) -> None:
    """Check a model of so many weights, which keeps so many activations for each token."""
    if any(Path(driver).exists() for driver in _GPU_DRIVERS):
        if isinstance(recipe.model, Shape):  # it is made in main memory, and trained on the GPU
            _require(_FP32 * weights, "model", f"its {weights:,} weights need", "a smaller model")
        return
    # Without pre-training, only the masks' matrices may need gradients and moments.
    need = weights * (_TRAINED if recipe.pretrain else 2 * _FP32)
    _require(need, "model", f"training its {weights:,} weights needs", "a smaller model")
    if recipe.layout.micro_batch or recipe.layout.activation_checkpointing:
        return
    tokens = {"inject": recipe.inject.batch_size * _SHORTEST_ROW}
    if recipe.pretrain:
        tokens["pretrain"] = recipe.pretrain.batch_size * _SHORTEST_ROW
    if recipe.text:
        tokens["text"] = recipe.text.batch_size * recipe.text.length
    for key, count in tokens.items():
        step, advice = need + _FP32 * count * activations, "a smaller one, or layout.micro_batch"
        _require(step, f"{key}.batch_size", "a step needs", advice)


def _require(need: int, key: str, what: str, advice: str) -> None:
    if need > (memory := psutil.virtual_memory().total):
        sizes = f"at least {need / 2**30:,.0f} GB, but this machine has {memory / 2**30:,.0f} GB"
        raise InputError(f"{key}: {what} {sizes}; choose {advice}")
