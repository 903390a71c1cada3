"""The Pareto plot: a panel for each testbed, a point for each configuration."""

from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from orchestrator.console import printable
from orchestrator.labels import method_label
from orchestrator.pareto import Goal

# Okabe and Ito's colours, which stay apart under colour blindness.
_COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
_MARKERS = "os^vPX<>"
_INK, _FAINT = "#333333", "#999999"
_UNTOUCHED = {"forgetting": 0.0, "precision": 0.5, "retain": 1.0, "bystanders": 1.0, "utility": 1.0}
_AXIS_NAMES = {
    "forgetting": "Forgetting (share of people)",
    "precision": "Localization precision (ROC-AUC)",
}
_STYLE: Any = {
    "font.size": 9,
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": _INK,
    "axes.axisbelow": True,
    "grid.color": "#EBEBEB",
}
_RING: dict[str, Any] = {
    "marker": "o",
    "markersize": 11,
    "markerfacecolor": "none",
    "markeredgewidth": 0.9,
    "color": _INK,
    "linestyle": "none",
    "zorder": 4,
}
_COLUMNS = 3

Panel = tuple[int, str, str]
"""A testbed's number of weights, its name, and the field."""


def draw_fronts(points: pd.DataFrame, panels: Sequence[Panel], goal: Goal) -> Figure:
    """Plot the first objective against the second. `points` comes from `configurations`."""
    y, x = goal.objectives[:2]
    points = points.dropna(subset=[x, y])
    points = points.assign(label=[method_label(row) for row in points.itertuples()])
    looks = _looks(points)
    columns = min(len(panels), _COLUMNS)
    rows = -(-len(panels) // columns)
    with mpl.rc_context(_STYLE):
        figure = Figure((max(5.4, 3.7 * columns), 3.0 * rows + 0.8), layout="constrained")
        figure.get_layout_engine().set(w_pad=0.08, h_pad=0.08)  # type: ignore[call-arg, union-attr]
        grid = figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False)
        for axes in grid.flat[len(panels) :]:
            axes.remove()
        for axes, (size, testbed, field) in zip(grid.flat, panels, strict=False):
            axes.set_title(printable(f"{testbed} ({_count(size)} weights), {field}"), fontsize=10)
            own = points[(points["testbed"] == testbed) & (points["field"] == field)]
            _draw_panel(axes, own, goal, looks)
            axes.set_xlabel(_axis_name(x, goal))
            axes.tick_params(labelbottom=True, labelsize=8)
        for axes in grid[:, 0]:
            axes.set_ylabel(_axis_name(y, goal))
        handles = _legend(points, goal, looks)
        figure.legend(
            handles,
            [str(handle.get_label()) for handle in handles],
            loc="outside lower center",
            ncols=2 * columns if columns < 3 else 5,
            frameon=False,
            fontsize=8,
            columnspacing=1.4,
            handletextpad=0.5,
        )
    return figure


def _looks(points: pd.DataFrame) -> dict[str, dict[str, Any]]:
    """A colour and a marker for each method. Oracles are diamonds, and come last."""
    methods = points[["oracle", "label"]].drop_duplicates().sort_values(["oracle", "label"])
    return {
        label: {
            "color": _COLOURS[number % len(_COLOURS)],
            "marker": "D" if oracle else _MARKERS[number % len(_MARKERS)],
            "label": f"{label} (oracle)" if oracle else label,
            "linestyle": "none",
        }
        for number, (oracle, label) in enumerate(methods.itertuples(index=False))
    }


def _draw_panel(axes: Axes, points: pd.DataFrame, goal: Goal, looks: dict[str, Any]) -> None:
    y, x = goal.objectives[:2]
    axes.grid(True)
    axes.margins(0.07)
    if "precision" in (x, y):
        (axes.axvline if x == "precision" else axes.axhline)(0.5, color=_FAINT, lw=0.8, ls=":")
    if x in _UNTOUCHED and y in _UNTOUCHED:
        axes.plot(_UNTOUCHED[x], _UNTOUCHED[y], "x", color=_INK, markersize=6)
    for (label, feasible), group in points.groupby(["label", "feasible"]):
        fill = {"zorder": 3} if feasible else {"markerfacecolor": "none", "zorder": 2}
        axes.plot(group[x], group[y], markersize=5.5, **looks[label], **fill)
    for oracle, front in points[points["on_front"]].groupby("oracle"):
        axes.plot(front[x], front[y], **_RING)
        if len(goal.objectives) == 2:  # with more, this view of the front is no staircase
            stairs = front.sort_values(x, ascending=goal.metrics[x] == "higher")
            style = "--" if oracle else "-"
            axes.step(stairs[x], stairs[y], style, where="pre", color=_INK, lw=0.9, zorder=1.8)
    if "resurfacing" in points and "resurfacing" not in (x, y):
        _label_resurfacing(axes, points, x, y)
    if points.empty:
        axes.text(0.5, 0.5, "no finished trial", transform=axes.transAxes, ha="center")


def _label_resurfacing(axes: Axes, points: pd.DataFrame, x: str, y: str) -> None:
    """Say of the points on a front how much comes back, leaving out labels that would collide."""
    (left, right), (bottom, top) = axes.get_xlim(), axes.get_ylim()
    taken: list[tuple[float, float]] = []
    for _, point in points[points["on_front"]].dropna(subset="resurfacing").iterrows():
        across, up = (point[x] - left) / (right - left), (point[y] - bottom) / (top - bottom)
        if any(abs(across - a) < 0.6 and abs(up - u) < 0.06 for a, u in taken):
            continue
        taken.append((across, up))
        side = 1 if across < 0.6 else -1
        axes.annotate(
            f"{point['resurfacing']:.0%} resurface",
            (point[x], point[y]),
            xytext=(7 * side, -11),
            textcoords="offset points",
            ha="left" if side > 0 else "right",
            fontsize=8,
            color=_INK,
        )


def _legend(points: pd.DataFrame, goal: Goal, looks: dict[str, Any]) -> list[Line2D]:
    y, x = goal.objectives[:2]
    keys = [*looks.values(), {**_RING, "markersize": 9, "label": "on its Pareto front"}]
    if not points["feasible"].all():
        bounds = " or ".join(
            f"{name} {'>' if goal.metrics[name] == 'lower' else '<'} {bound:g}"
            for name, bound in goal.require.items()
        )
        keys.append({**_RING, "marker": "s", "markersize": 5.5, "label": f"hollow: {bounds}"})
    if x in _UNTOUCHED and y in _UNTOUCHED:
        keys.append({"marker": "x", "color": _INK, "linestyle": "none", "label": "untouched model"})
    if "precision" in (x, y):
        keys.append({"color": _FAINT, "linestyle": ":", "label": "chance"})
    return [Line2D([], [], **key) for key in keys]


def _axis_name(metric: str, goal: Goal) -> str:
    name = _AXIS_NAMES.get(metric, metric.replace("_", " ").capitalize())
    return printable(f"{name}, lower is better" if goal.metrics[metric] == "lower" else name)


def _count(weights: int) -> str:
    unit, size = next(
        (u, s) for u, s in (("B", 1e9), ("M", 1e6), ("k", 1e3), ("", 1)) if weights >= s
    )
    return f"{weights / size:.1f}{unit}"
