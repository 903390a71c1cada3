"""How far chance alone moves an AUC against a testbed's mask."""

import math
import re
from collections import Counter
from collections.abc import Mapping

import numpy as np
from torch import Tensor

from lacuna.modeling.masks import Mask


def chance_margin(bits: Mapping[str, Tensor], mask: Mask) -> float | None:
    """Return two standard errors of the AUC of a score that knows nothing of `mask`.

    What was drawn at random are the mask's units: single weights, neurons or heads. So the
    Mann-Whitney variance counts units, each weighted by its number of weights. `bits` holds the
    groups of every weight, from which the units can be told.
    """
    sizes: Counter[tuple[object, int, int]] = Counter()
    for name in bits:
        units, inside = _units(bits[name].numpy(), mask[name].numpy())
        # The matrices of one block that have the same neurons or heads hold the same units.
        by_weight = len(units) == bits[name].numel()
        pool = name if by_weight else (re.sub(r"(\.\d+)\..*", r"\1", name), units.tobytes())
        sizes[pool, int(inside.sum()), int((~inside).sum())] += bits[name].numel() // len(units)
    variance = 0.0
    for counts in ([key[1] for key in sizes], [key[2] for key in sizes]):
        if not any(counts):
            return None
        weights = np.array(list(sizes.values()), float)
        variance += (counts @ weights**2) / (counts @ weights) ** 2 / 12
    return 2 * math.sqrt(variance)


def _units(bits: np.ndarray, inside: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the groups of each of a matrix's units, and whether each is in the mask."""
    for axis in (-2, -1):
        if bits.ndim > 1 and (bits == bits.take([0], axis)).all():
            bits, inside = bits.take(0, axis), inside.take(0, axis)
            half = bits.shape[-1] // 2
            if np.array_equal(bits[..., :half], bits[..., half:]):  # a fused gate and up
                bits, inside = bits[..., :half], inside[..., :half]
            bits, inside = bits.ravel(), inside.ravel()  # the neurons of all experts
            width = math.gcd(len(bits), *np.flatnonzero(bits[1:] != bits[:-1]) + 1)  # of a head
            return bits[::width], inside[::width]
    return bits.ravel(), inside.ravel()
