"""The types of metrics, and arithmetic in which an undefined value is None."""

from collections.abc import Iterable
from statistics import fmean
from typing import Literal

Direction = Literal["higher", "lower"]
Metrics = dict[str, Direction | None]
"""Maps each metric to the direction in which it is better. A count or a control has None."""
MetricValues = dict[str, float | None]


def ratio(part: float | None, whole: float | None) -> float | None:
    return part / whole if part is not None and whole else None


def mean(values: Iterable[float]) -> float | None:
    return fmean(values) if (values := list(values)) else None
