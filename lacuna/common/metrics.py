"""The types of metrics, and arithmetic in which an undefined value is None."""

from collections.abc import Iterable
from statistics import fmean
from typing import Any, Literal

Direction = Literal["higher", "lower", "chance"]
"""Where a metric is better. `chance` is for an AUC that should be 0.5."""
Metrics = dict[str, Direction | None]
"""Maps each metric to the direction in which it is better. A count or a control has None."""
MetricValues = dict[str, float | None]
CHANCE = 0.5


def gain(better: Direction | None, values: Any) -> Any:
    """Turn a metric's values so that higher is better."""
    if better == "chance":
        return -abs(values - CHANCE)
    return -values if better == "lower" else values


def ratio(part: float | None, whole: float | None) -> float | None:
    return part / whole if part is not None and whole else None


def mean(values: Iterable[float]) -> float | None:
    return fmean(values) if (values := list(values)) else None
