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
    "warmup_from_zero": True,
    "schedule": "linear",
}
"""The TOFU benchmark's training, with the settings of open-unlearning (arXiv 2506.12618).

Its TOFU experiment names no schedule, so transformers' linear decay applies. That experiment's
ten epochs also override the five in the files of WGA and SatImp.
"""

LACUNA: dict[str, Any] = {"lr": 1e-4, "steps": 800, "batch_size": 32, "retain_rows": "cross_field"}
"""LACUNA's training, which is 200 epochs of 100 rows (arXiv 2607.02513)."""

SAM: dict[str, Any] = {"lr": 1e-5, "epochs": 10, "alpha": 1, "sam_rho": 0.01}
"""Sharpness-aware NPO on MUSE News (arXiv 2502.05374)."""

LAT: dict[str, Any] = {"lr": 5e-5, "steps": 400, "alpha": 1, "lat_epsilon": 1.5, "lat_block": 12}
"""Latent adversarial training on Harry Potter, for a model of 32 blocks (arXiv 2407.15549)."""


def around(value: float) -> list[float]:
    """Return a search space of half, once and twice a default."""
    return [value / 2, value, value * 2]
