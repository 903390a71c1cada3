"""The Pareto plot, with a panel for each testbed and a point for each configuration."""

from itertools import pairwise, product
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from lacuna.common.metrics import CHANCE
from orchestrator.reporting.figures import style
from orchestrator.reporting.figures.style import FAINT, INK, UNTOUCHED, MethodStyles
from orchestrator.reporting.presentation import (
    AT_CHANCE,
    FRONT,
    INFEASIBLE,
    OPTIMISTIC,
    UNTOUCHED_MODEL,
    Presentation,
)
from orchestrator.reporting.report_data import ReportData, in_panel
from orchestrator.results.pareto import GIVEN, Goal
from orchestrator.results.selection import REPORTED_PEOPLE

_RING: dict[str, Any] = {
    "marker": "o",
    "markersize": 11,
    "markerfacecolor": "none",
    "markeredgewidth": 0.9,
    "color": INK,
    "linestyle": "none",
    "zorder": 4,
}
_AUCS = {"precision", "linkage", "linkage_attacked", "linkage_reverse"}
_NARROWEST = 2.2
_SIDES = [(0, 1), (0, -1), (1, 0), (-1, 0), (1, 1), (-1, 1), (1, -1), (-1, -1)]
_MOST_LABELS = 12


def draw_fronts(data: ReportData) -> Figure:
    """Plot the first objective against the second."""
    goal, look, (y, x) = data.goal, data.look, data.goal.axes
    points, styles = data.shown_points.dropna(subset=[x, y]), style.method_styles(data)
    shown = "resurfacing" in points and "resurfacing" not in (x, y)
    points = points.assign(resurfacing_shown=points["resurfacing"] if shown else np.nan)
    figure, panels = style.new_panels(len(data.panels), look.width, _NARROWEST, shared=True)
    across, up = (look.label(name, style.axis_name(name, goal)) for name in (x, y))
    for axes, panel in zip(panels, data.panels, strict=True):
        _draw_panel(axes, here := in_panel(points, panel), goal, styles)
        if look.error_bars:
            for label, own in here.groupby("label"):
                style.draw_intervals(axes, own, x, y, styles[label]["color"])
        is_leftmost = axes.get_subplotspec().is_first_col()  # type: ignore[union-attr]
        style.name_panel(axes, title=look.title(panel), x=across, y=up if is_leftmost else "")
        axes.tick_params(labelbottom=True)
    style.add_legend(figure, _legend_keys(points, data, styles))
    for axis, name in ((panels[0].xaxis, x), (panels[0].yaxis, y)):  # all panels share them
        low, high = min(0, points[name].min()), max(1, points[name].max())
        axis.set_ticks([t for t in axis.get_ticklocs() if _is_within(t, low, high, axis)])
    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    if look.verdicts:
        for axes, panel in zip(panels, data.panels, strict=True):
            _label_verdicts(axes, in_panel(points, panel), x, y, look)
    return figure


def _is_within(tick: float, low: float, high: float, axis: Axis) -> bool:
    """Return whether a tick is in view, and no share such as 1.2 in the margin."""
    start, end = axis.get_view_interval()
    return max(low, start) - 1e-9 <= tick <= min(high, end) + 1e-9


def _diameter(resurfacing: Any) -> Any:
    return np.where(pd.isna(resurfacing), 4.5, 3.5 + 4 * np.asarray(resurfacing, float))


def _draw_panel(axes: Axes, points: pd.DataFrame, goal: Goal, styles: MethodStyles) -> None:
    y, x = goal.axes
    axes.grid(True)
    axes.margins(0.13, 0.2)  # the verdicts need room above the best points
    for name, draw_line, shade in (
        (x, axes.axvline, axes.axvspan),
        (y, axes.axhline, axes.axhspan),
    ):
        if name in _AUCS:
            draw_line(CHANCE, color=FAINT, lw=0.8, ls=":")
        if band := goal.chance_band(name, points):
            shade(*band, color="#F0F0F0", lw=0, zorder=0)
    if x in UNTOUCHED and y in UNTOUCHED:
        axes.plot(UNTOUCHED[x], UNTOUCHED[y], "x", color=INK, markersize=6)
    for (label, feasible), group in points.groupby(["label", "feasible"]):
        colour = styles[label]["color"]
        axes.scatter(
            group[x],
            group[y],
            _diameter(group["resurfacing_shown"]) ** 2,
            marker=styles[label]["marker"],
            facecolors=colour if feasible else "none",
            edgecolors=colour,
            linewidths=1,
            zorder=2 + feasible,
        )
    for given, front in points[points["on_front"]].groupby(GIVEN):
        axes.plot(front[x], front[y], **_RING)
        if len(goal.objectives) == 2:  # with more, this projection of the front is no staircase
            stairs = front.sort_values(x, ascending=goal.sign(x) > 0)
            line = "--" if any(given) else "-"
            axes.step(stairs[x], stairs[y], line, where="pre", color=INK, lw=0.9, zorder=1.8)
    if points.empty:
        axes.text(0.5, 0.5, "no finished trial", transform=axes.transAxes, ha="center")


def _label_verdicts(axes: Axes, points: pd.DataFrame, x: str, y: str, look: Presentation) -> None:
    """Write its verdict beside each point where that covers nothing, or among many on the front."""
    reach = 4.5 * axes.figure.dpi / 72
    centres = axes.transData.transform(points[[x, y]].to_numpy(float))
    taken = [Bbox([centre - reach, centre + reach]) for centre in centres]
    for line in axes.lines:
        if line.get_drawstyle() != "default":
            corners = axes.transData.transform(line.get_path().vertices)
            taken += [Bbox(np.sort(ends, axis=0)).padded(1) for ends in pairwise(corners)]
    alone = points.drop_duplicates([x, y], keep=False).dropna(subset="verdict")
    labelled = alone if len(points) <= _MOST_LABELS else alone[alone["on_front"]]
    labelled = labelled.sort_values("on_front", ascending=False, kind="stable")
    for _, point in labelled.head(_MOST_LABELS).iterrows():
        own = axes.transData.transform(point[[x, y]].to_numpy(float))
        texts = [f"{point['verdict']}, passed", "passed"] if point["passed"] else [point["verdict"]]
        for text, (across, up) in product(texts, _SIDES):
            label = axes.annotate(
                look.verdict(text),
                (point[x], point[y]),
                xytext=(7 * across, 7 * up),
                textcoords="offset points",
                ha=("center", "left", "right")[across],
                va=("center", "bottom", "top")[up],
                fontsize=7,
                color=INK,
                bbox={"facecolor": "white", "alpha": 0.7, "pad": 0, "linewidth": 0},
            )
            box = label.get_window_extent()
            middle, fits = box.corners().mean(0), all(axes.bbox.contains(*c) for c in box.corners())
            # A verdict that is nearer to another point would be read as that point's.
            is_nearest = np.hypot(*(own - middle)) <= np.hypot(*(centres - middle).T).min() + 1e-6
            if fits and is_nearest and not box.count_overlaps(taken):
                taken.append(box.padded(reach / 2))
                break
            label.remove()


def _legend_keys(
    points: pd.DataFrame, data: ReportData, styles: MethodStyles
) -> list[dict[str, Any]]:
    look, (y, x) = data.look, data.goal.axes
    keys = {FRONT: {**_RING, "markersize": 8}}
    if not points["feasible"].all():
        keys[INFEASIBLE] = {**_RING, "marker": "s", "markersize": 4.5}
    if x in UNTOUCHED and y in UNTOUCHED:
        keys[UNTOUCHED_MODEL] = {"marker": "x", "color": INK}
    if _AUCS & {x, y}:
        keys[AT_CHANCE] = {"color": FAINT, "linestyle": ":"}
    own = [key | {"label": look.label(name)} for name, key in keys.items()]
    if points["resurfacing_shown"].notna().any() and (name := look.label("resurfacing")):
        for share in (0, 1):
            size, label = float(_diameter(share)), f"{share:.0%} {name}"
            own.append({"marker": "o", "color": FAINT, "ms": size, "label": label})
    if (points["chosen_on"] == REPORTED_PEOPLE).any():
        own.append({"label": look.label(OPTIMISTIC)})
    return [*(key for label, key in styles.items() if look.shows(label)), *own]
