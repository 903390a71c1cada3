"""Settings that several papers share."""

from typing import Any

TOFU: dict[str, Any] = {
    "lr": 1e-5,
    "epochs": 10,
    "batch_size": 32,
    "gamma": 1,
    "alpha": 1,
    "weight_decay": 0.01,
    "warmup": 0.1,
}
"""The TOFU benchmark's training, with the settings of open-unlearning (arXiv 2506.12618)."""

FIVE_EPOCHS = TOFU | {"epochs": 5, "warmup": 0.2}

LACUNA: dict[str, Any] = {"lr": 1e-4, "steps": 800, "batch_size": 32, "retain_rows": "cross_field"}
"""LACUNA's training, which is 200 epochs of 100 rows (arXiv 2607.02513)."""


def around(value: float) -> list[float]:
    """Return a search space of half, once and twice a default."""
    return [value / 2, value, value * 2]
