"""Turns each entry of `methods` into its search space, with the points to start from."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from lacuna.common.errors import InputError, Source, about, unknown
from lacuna.plugins.plugin import Kind, Plugin, find_plugin
from lacuna.plugins.scale import AUTO, SCALE
from orchestrator.config.spaces import LOCALIZER, PluginSpace, Point, Space, Values, parse_axis
from orchestrator.config.sweep_file import MethodUse, SweepFile, SweptUse
from orchestrator.planning.study_config import StudyConfig
from orchestrator.progress.labels import method_label
from orchestrator.results.records import TrialInfo

MOST_TRIALS = 100_000
_LR_BELOW, _LR_ABOVE = 20, 8
"""An automatic range of `lr` reaches so many times below and above the default."""
_STRONGER = 4
"""`scale: auto` can only weaken a run, so a search also starts at this multiple of `lr`."""


class Entries:
    def __init__(self, sweep: SweepFile, source: Source, base: Path) -> None:
        self._sweep, self._source, self._base = sweep, source, base
        self.plugins: dict[tuple[Kind, str], Plugin] = {}
        """The methods and localizers that the entries name."""

    def spaces(self) -> list[Space]:
        sweep, search = self._sweep, self._sweep.search
        spaces = [self._space(f"methods[{i}]", use) for i, use in enumerate(sweep.methods)]
        count = sum(search.budget(space.size) for space in spaces)
        count *= len(sweep.testbeds) * (1 if search.confirm else len(sweep.seeds))
        if count > MOST_TRIALS and (search.samples or not search.minutes):
            what = "search.samples: the search" if search.sampled else "methods: the grid"
            cause = f"has {count:,} trials, and the limit is {MOST_TRIALS:,}"
            raise InputError(f"{self._source}: {what} {cause}")
        return spaces

    def _space(self, key: str, use: MethodUse) -> Space:
        plugin, inner = self._find("method", use.use, key), f"{key}.localizer"
        if use.localizer and not plugin.cls.takes_localizer:
            cause = "only a loss method takes one, or a method that declares takes_localizer"
            raise InputError(f"{self._source.at(inner)}: {cause}")
        method = self._plugin_space(plugin, key, self._added(plugin, use) | _params(plugin, use))
        default, localizer = plugin.cls.default_localizer, None
        if chosen := use.localizer or (SweptUse(use=default) if default else None):
            found = self._find("localizer", chosen.use, inner)
            localizer = self._plugin_space(found, inner, _params(found, chosen))
        space = Space(key, method, localizer)
        space.name = use.name
        if self._sweep.requests > 1 and space.has_auto_scale:
            cause = "auto is for a single request; with `requests`, give a number"
            raise InputError(f"{self._source.at(f'{key}.params.scale')}: {cause}")
        if use.start and not self._sweep.search.sampled:
            raise InputError(
                f"{self._source.at(f'{key}.start')}: is for the kinds random and optuna"
            )
        if self._sweep.search.sampled:
            space.starts = list(self._starts(space, use))
        return space

    def _find(self, kind: Kind, use: str, key: str) -> Plugin:
        with about(self._source.at(f"{key}.use")):
            plugin = find_plugin(kind, use, self._base)
            if self.plugins.setdefault((kind, plugin.name), plugin).code != plugin.code:
                raise InputError(f"another {kind} of this sweep is also called {plugin.name!r}")
        return plugin

    def _plugin_space(self, plugin: Plugin, key: str, params: Mapping[str, Any]) -> PluginSpace:
        key, sampled, source = f"{key}.params", self._sweep.search.sampled, self._source
        axes = {k: parse_axis(v, source.at(f"{key}.{k}"), sampled) for k, v in params.items()}
        return PluginSpace(plugin, axes, source, key, self._base)

    def _added(self, plugin: Plugin, use: MethodUse) -> dict[str, Any]:
        """Return the ranges and the `scale: auto` that an Optuna search adds to an entry.

        An entry with ranges of its own gets no others, and `auto` only under `minutes`.
        Oracles and retraining are yardsticks, and so run as they are listed.
        """
        sweep, cls = self._sweep, plugin.cls
        if sweep.search.kind != "optuna" or use.space == "none" or cls.oracle or cls.retrains:
            return {}
        uses = [use, use.localizer] if use.localizer else [use]
        has_axes = any(u.space == "default" or _fixed(u.params) != u.params for u in uses)
        added = {} if has_axes else _open(_ranges(plugin, use.params), use.params)
        can_scale = plugin.takes_scale and sweep.requests == 1 and "forgetting" in sweep.objectives
        if can_scale and (sweep.search.minutes or not has_axes):
            added[SCALE] = AUTO
        return added

    def _starts(self, space: Space, use: MethodUse) -> Iterator[Point]:
        """Yield the user's starting points, and for Optuna then the default and the presets."""
        method, localizer = space.at(space.corners()[0])
        default = {SCALE: 1, **method.defaults_under(use.params)}
        if localizer:
            given = use.localizer.params if use.localizer else {}
            default |= {LOCALIZER + k: v for k, v in localizer.defaults_under(given).items()}
        for number, start in enumerate(use.start):
            with about(self._source.at(f"{space.key}.start[{number}]")):
                if fixed := sorted(start.keys() & default.keys() - space.axes.keys()):
                    raise InputError(f"{fixed[0]} is not searched; give it a range in `params`")
                yield space.nearest(default) | _positions(space, start)
        if self._sweep.search.kind == "optuna":
            yield space.nearest(default)
            if method.scale == AUTO and isinstance(default.get("lr"), float):
                yield space.nearest(default | {"lr": _STRONGER * default["lr"]})
            yield from (space.nearest(default | dict(p)) for p in method.cls.presets.values())


def _params(plugin: Plugin, use: SweptUse) -> dict[str, Any]:
    """Return an entry's parameters, with the class's own values under `space: default`."""
    own = plugin.cls.space if use.space == "default" else {}
    return (
        _open({key: {"grid": list(values)} for key, values in own.items()}, use.params) | use.params
    )


def _open(axes: Mapping[str, Any], params: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of the axes that `params` leaves open."""
    given = {*params, "steps"} if "epochs" in params else params
    return {key: axis for key, axis in axes.items() if key not in given}


def _fixed(params: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in params.items() if not isinstance(value, Mapping)}


def _ranges(plugin: Plugin, params: Mapping[str, Any]) -> dict[str, Any]:
    """Return ranges that span a class's own values. That of `lr` is wider, to suit any model."""
    ranges: dict[str, Any] = {}
    for key, values in plugin.cls.space.items():
        if span := Values(list(values)).span:
            ranges[key] = {"log" if span.log else "uniform": [span.low, span.high]}
        else:
            ranges[key] = {"choice": list(values)}
    if isinstance(lr := plugin.defaults_under(params).get("lr"), float):
        ranges["lr"] = {"log": [float(f"{end:.4g}") for end in (lr / _LR_BELOW, lr * _LR_ABOVE)]}
    return ranges


def _positions(space: Space, start: Mapping[str, Any]) -> Point:
    """Return where a starting point lies on the axes that it names."""
    point: Point = {}
    for name, value in start.items():
        if name not in space.axes:
            raise InputError(unknown("searched parameter", name, space.axes))
        if (position := (axis := space.axes[name]).find(value)) is None:
            among = axis.values if isinstance(axis, Values) else f"{axis.low:g} to {axis.high:g}"
            raise InputError(f"{name}: the search tries {among}, which does not hold {value!r}")
        point[name] = position
    return point


def shared_labels(studies: Sequence[StudyConfig], source: Source) -> Iterator[str]:
    """Refuse one label for different methods, and yield a note on entries that count as one."""
    first: dict[tuple[str, str], tuple[str, TrialInfo]] = {}
    for study in studies:
        key, trial = study.space.key, study.info(study.specs(study.space.corners()[0])[0])
        label = method_label(trial)
        other_key, other = first.setdefault((trial.testbed, label), (key, trial))
        if (other.method, other.localizer) != (trial.method, trial.localizer):
            raise InputError(f"{source.at(f'{key}.name')}: {other_key} is also called {label!r}")
        if other_key != key and not (other.name and trial.name):
            yield (
                f"{other_key} and {key} are both {label}, so the better one stands for it in the "
                "comparison; give one a `name` to keep them apart"
            )
