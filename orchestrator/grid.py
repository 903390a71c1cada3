"""Expanding `{grid: [...]}` parameters."""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

from lacuna.errors import InputError, unknown

_SAMPLED = ("log", "uniform", "choice")


class Grid:
    """Every combination of the values that a `params` mapping offers."""

    def __init__(self, params: Mapping[str, Any], where: str) -> None:
        self._axes = {key: _values(value, f"{where}.{key}") for key, value in params.items()}
        self.size = math.prod(map(len, self._axes.values()))

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for values in itertools.product(*self._axes.values()):
            yield dict(zip(self._axes, values, strict=True))


def _values(value: Any, where: str) -> list[Any]:
    if not isinstance(value, Mapping):
        return [value]
    for key in value:
        if key in _SAMPLED:
            raise InputError(f"{where}: a grid search cannot sample {key!r}; use {{grid: [...]}}")
        if key != "grid":
            raise InputError(f"{where}: {unknown('key', key, ['grid'])}")
    if not isinstance(value.get("grid"), list) or not value["grid"]:
        raise InputError(f"{where}.grid: expected a list with at least one value")
    return value["grid"]
