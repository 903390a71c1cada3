"""The Pareto plot, with a panel for each testbed and a point for each configuration."""

from collections import Counter
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from lacuna.common.metrics import CHANCE
from orchestrator.reporting import style
from orchestrator.reporting.report_data import ReportData, in_panel
from orchestrator.reporting.style import FAINT, INK, UNTOUCHED, MethodStyles
from orchestrator.results.pareto import GIVEN, Goal
from orchestrator.results.selection import REPORTED_PEOPLE

_RING: dict[str, Any] = {
    "marker": "o",
    "markersize": 13,
    "markerfacecolor": "none",
    "markeredgewidth": 0.9,
    "color": INK,
    "linestyle": "none",
    "zorder": 4,
}
_AUCS = {"precision", "linkage", "linkage_attacked", "linkage_reverse"}
_COLUMNS = 3
_SIDES = [(0, 1), (0, -1), (1, 0), (-1, 0), (1, 1), (-1, 1), (1, -1), (-1, -1)]
_MOST_LABELS = 12


def draw_fronts(data: ReportData) -> Figure:
    """Plot the first objective against the second."""
    goal, panels = data.goal, data.panels
    y, x = goal.axes
    points, styles = data.points.dropna(subset=[x, y]), style.method_styles(data.reported)
    shown = "resurfacing" in points and "resurfacing" not in (x, y)
    points = points.assign(resurfacing_shown=points["resurfacing"] if shown else np.nan)
    columns = min(len(panels), _COLUMNS)
    rows = -(-len(panels) // columns)
    figure = style.new_figure(3.7 * columns, 3.3 * rows + 0.2)
    grid = figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False)
    for axes in grid.flat[len(panels) :]:
        axes.remove()
    for axes, panel in zip(grid.flat, panels, strict=False):
        axes.set_title(style.panel_title(panel), pad=15)
        counts = _trial_counts(in_panel(data.reported, panel))
        axes.text(0.5, 1.015, counts, transform=axes.transAxes, ha="center", va="bottom", size=7)
        _draw_panel(axes, in_panel(points, panel), goal, styles)
        axes.set_xlabel(style.axis_name(x, goal))
        axes.tick_params(labelbottom=True, labelsize=8)
    for axes in grid[:, 0]:
        axes.set_ylabel(style.axis_name(y, goal))
    style.add_legend(figure, _legend_keys(points, goal, styles))
    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    for axes, panel in zip(grid.flat, panels, strict=False):
        _label_verdicts(axes, in_panel(points, panel), x, y)
    return figure


def _trial_counts(trials: pd.DataFrame) -> str:
    ends = trials["status"].mask(trials["status"] == "done", "infeasible")
    counts = Counter(ends.mask(trials["feasible"], "feasible"))
    return "trials: " + (", ".join(f"{n} {end}" for end, n in counts.most_common()) or "none yet")


def _diameter(resurfacing: Any) -> Any:
    return np.where(pd.isna(resurfacing), 5.5, 3.5 + 5.5 * np.asarray(resurfacing, float))


def _draw_panel(axes: Axes, points: pd.DataFrame, goal: Goal, styles: MethodStyles) -> None:
    y, x = goal.axes
    axes.grid(True)
    axes.margins(0.13)
    for name, draw_line in ((x, axes.axvline), (y, axes.axhline)):
        if name in _AUCS:
            draw_line(CHANCE, color=FAINT, lw=0.8, ls=":")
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


def _label_verdicts(axes: Axes, points: pd.DataFrame, x: str, y: str) -> None:
    """Write its verdict beside each point where that covers nothing, or among many on the front."""
    reach = 5 * axes.figure.dpi / 72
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
        for across, up in _SIDES:
            label = axes.annotate(
                point["verdict"] + (", passed" if point["passed"] else ""),
                (point[x], point[y]),
                xytext=(8 * across, 8 * up),
                textcoords="offset points",
                ha=("center", "left", "right")[across],
                va=("center", "bottom", "top")[up],
                fontsize=7.5,
                color=INK,
            )
            box = label.get_window_extent()
            if all(axes.bbox.contains(*c) for c in box.corners()) and not box.count_overlaps(taken):
                taken.append(box.padded(reach / 2))
                break
            label.remove()


def _legend_keys(points: pd.DataFrame, goal: Goal, styles: MethodStyles) -> list[dict[str, Any]]:
    y, x = goal.axes
    keys = [*styles.values(), {**_RING, "markersize": 9, "label": "on its Pareto front"}]
    if not points["feasible"].all():
        keys.append({**_RING, "marker": "s", "markersize": 5.5, "label": "hollow: infeasible"})
    if points["resurfacing_shown"].notna().any():
        for share in (0, 1):
            size, label = float(_diameter(share)), f"{share:.0%} resurface"
            keys.append({"marker": "o", "color": FAINT, "ms": size, "label": label})
    if x in UNTOUCHED and y in UNTOUCHED:
        keys.append({"marker": "x", "color": INK, "label": "untouched model"})
    if (points["chosen_on"] == REPORTED_PEOPLE).any():
        keys.append({"label": f"(tuned on {REPORTED_PEOPLE})"})
    if _AUCS & {x, y}:
        keys.append({"color": FAINT, "linestyle": ":", "label": "chance"})
    return keys
