"""The search space of one entry of `methods`."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from lacuna.common.errors import InputError, Source, about, unknown
from lacuna.plugins.plugin import Plugin
from lacuna.plugins.scale import AUTO, SCALE

_RANGES = ("log", "uniform")
LOCALIZER = "localizer."

Point = dict[str, int | float]
"""Maps each axis to a number from its range, or to the index of one of its values."""


@dataclass(frozen=True)
class Values:
    values: list[Any]

    @property
    def ends(self) -> range:
        return range(len(self.values))

    def draw(self, random: np.random.Generator) -> int:
        return int(random.integers(len(self.values)))

    def at(self, position: float) -> Any:
        return self.values[int(position)]

    def find(self, value: Any) -> int | None:
        """Return the position of a value, if it is one of these."""
        return self.values.index(value) if value in self.values else None

    def nearest(self, value: Any) -> int:
        if self.is_ordered and _is_number(value):
            return min(self.ends, key=lambda position: abs(self.values[position] - value))
        return self.find(value) or 0

    @property
    def is_ordered(self) -> bool:
        return all(map(_is_number, self.values))

    @property
    def span(self) -> "Range | None":
        """The range that the values cover, if they are several numbers."""
        if not self.is_ordered or len(set(self.values)) < 2:
            return None
        low, high = min(self.values), max(self.values)
        return Range(low, high, log=low > 0)


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    log: bool
    whole: bool = False

    @property
    def ends(self) -> tuple[float, float]:
        return self.low, self.high

    def draw(self, random: np.random.Generator) -> float:
        low, high = self.low - self.whole / 2, self.high + self.whole / 2
        if self.log:
            return self.at(math.exp(random.uniform(math.log(low), math.log(high))))
        return self.at(random.uniform(low, high))

    def at(self, number: float) -> float:
        """Round a number to four digits, so that a user can type the configuration again."""
        rounded = min(self.high, max(self.low, float(f"{number:.4g}")))
        return round(rounded) if self.whole else rounded

    def find(self, value: Any) -> float | None:
        """Return a value, if it lies in this range."""
        return value if _is_number(value) and self.low <= value <= self.high else None

    def nearest(self, value: Any) -> float:
        return self.at(value if _is_number(value) else self.low)

    @property
    def span(self) -> "Range":
        return self


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


Axis = Values | Range


class PluginSpace:
    """The space of one method or localizer, whose `params` stand under `key` in `source`."""

    def __init__(
        self, plugin: Plugin, axes: dict[str, Axis], source: Source, key: str, base: Path
    ) -> None:
        self.plugin, self.axes = plugin, axes
        self._source, self._key, self._base = source, key, base
        self._plugins: dict[tuple[float, ...], Plugin] = {}
        if ranges := {name: axis for name, axis in axes.items() if isinstance(axis, Range)}:
            typed = dict(self.at({name: axis.ends[0] for name, axis in axes.items()}).build())
            self.axes |= {k: replace(a, whole=type(typed.get(k)) is int) for k, a in ranges.items()}

    def at(self, point: Mapping[str, float]) -> Plugin:
        values = tuple(point[name] for name in self.axes)
        if values not in self._plugins:
            params = {name: axis.at(point[name]) for name, axis in self.axes.items()}
            plugin = self.plugin.with_params(params, self._source, self._key)
            with about(self._source.at(self._key)):
                self._plugins[values] = plugin.resolve_paths(self._base)
        return self._plugins[values]


class Space:
    """The joint space of a method and its localizer, which stand under `key` in the file."""

    def __init__(self, key: str, method: PluginSpace, localizer: PluginSpace | None) -> None:
        self.key, self._method, self._localizer = key, method, localizer
        self.name: str | None = None
        """The entry's `name`."""
        self.starts: list[Point] = []
        """The points that a sampled search tries first."""
        of_localizer = localizer.axes if localizer else {}
        self.axes = method.axes | {LOCALIZER + k: axis for k, axis in of_localizer.items()}

    @property
    def size(self) -> float:
        """The number of configurations."""
        sizes = (len(a.values) if isinstance(a, Values) else math.inf for a in self.axes.values())
        return math.prod(sizes)

    @property
    def has_auto_scale(self) -> bool:
        """Whether any configuration has `scale: auto`."""
        return any(self.at(point)[0].scale == AUTO for point in self.corners())

    def at(self, point: Point) -> tuple[Plugin, Plugin | None]:
        inner = {k.removeprefix(LOCALIZER): point[k] for k in point if k.startswith(LOCALIZER)}
        return self._method.at(point), self._localizer.at(inner) if self._localizer else None

    def find(self, params: Mapping[str, Any]) -> Point | None:
        """Return the point with a trial's `params`, if each of them lies on its axis."""
        point: Point = {}
        for name, axis in self.axes.items():
            is_fixed = isinstance(axis, Values) and len(axis.values) == 1
            position = 0 if is_fixed else axis.find({SCALE: 1, **params}.get(name))
            if position is None:
                return None
            point[name] = position
        return point

    def nearest(self, params: Mapping[str, Any]) -> Point:
        return {name: axis.nearest(params.get(name)) for name, axis in self.axes.items()}

    def grid(self) -> Iterator[Point]:
        for positions in itertools.product(*(axis.ends for axis in self.axes.values())):
            yield dict(zip(self.axes, positions, strict=True))

    def corners(self) -> list[Point]:
        """Return points that together hold every listed value, and both ends of every range."""
        first: Point = {name: axis.ends[0] for name, axis in self.axes.items()}
        return [first, *(first | {k: end} for k, a in self.axes.items() for end in a.ends[1:])]

    def draw(self, random: np.random.Generator) -> Point:
        return {name: axis.draw(random) for name, axis in self.axes.items()}


def parse_axis(value: Any, where: str, sampled: bool) -> Axis:
    if not isinstance(value, Mapping):
        return Values([value])
    for key in value:
        if key in (*_RANGES, "choice") and not sampled:
            advice = "use {grid: [...]}, or search: {kind: random, samples: N}"
            raise InputError(f"{where}: a grid search cannot sample {key!r}; {advice}")
        if key not in (valid := ["grid", *_RANGES, "choice"] if sampled else ["grid"]):
            raise InputError(f"{where}: {unknown('key', key, valid)}")
    if len(value) > 1:
        raise InputError(f"{where}: expected only one of {', '.join(value)}")
    kind, items = next(iter(value.items()), ("grid", None))
    if kind in _RANGES:
        return _parse_range(items, f"{where}.{kind}", log=kind == "log")
    if not isinstance(items, list) or not items:
        raise InputError(f"{where}.{kind}: expected a list with at least one value")
    return Values(items)


def _parse_range(ends: Any, where: str, *, log: bool) -> Range:
    try:
        listed = ends if isinstance(ends, list) and bool not in map(type, ends) else ()
        low, high = map(float, listed)
    except (TypeError, ValueError):
        raise InputError(f"{where}: expected two numbers, got {ends!r}") from None
    if not -math.inf < low < high < math.inf:
        raise InputError(f"{where}: expected a lower end and then a higher one, got {ends!r}")
    if log and low <= 0:
        raise InputError(f"{where}: both ends must be above 0, got {ends!r}")
    return Range(low, high, log)
