"""The colours, fonts and helpers that all figures share. No text is smaller than 7 points."""

import textwrap
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import matplotlib as mpl
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D

from lacuna.common.files import atomic
from orchestrator.progress.console import printable
from orchestrator.reporting.presentation import COLUMN, PAGE
from orchestrator.reporting.report_data import ReportData
from orchestrator.results.columns import describe
from orchestrator.results.pareto import Goal

# Okabe and Ito's colours are safe for colour blindness. Markers separate further methods.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
_MARKERS = "os^vPX<>"
INK, FAINT = "#333333", "#999999"
UNTOUCHED = {"forgetting": 0.0, "precision": 0.5, "retain": 1.0, "bystanders": 1.0, "utility": 1.0}
_AXIS_NAMES = {"precision": "Localization precision (AUC)", "linkage": "Linkage (AUC)"}
_LETTERS_IN_AN_INCH = 16
_ENDS = (("low", -1), ("high", 1))
_STYLE: Any = {
    "font.size": 8,
    "axes.titlesize": 8,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "legend.fontsize": 7,
    "lines.markersize": 4.5,
    "lines.linewidth": 1.2,
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": INK,
    "axes.axisbelow": True,
    "grid.color": "#EBEBEB",
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
    "svg.hashsalt": "lacuna",
}

MethodStyles = dict[str, dict[str, Any]]


def styled() -> Any:
    return mpl.rc_context(_STYLE)


class StyledFigure(Figure):
    """Embeds its fonts as journals ask, also when a user's program saves it."""

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with styled():
            super().savefig(*arguments, **options)


def method_styles(data: ReportData) -> MethodStyles:
    """Return each method's colour, marker and label, in the order of a legend.

    Oracles are diamonds, and come last.
    """
    look, methods = data.look, data.reported[["oracle", "label"]].drop_duplicates()
    methods = methods.sort_values(["oracle", "label"]).sort_values(
        "label", key=lambda labels: labels.map(look.place), kind="stable"
    )
    return {
        label: {
            "color": COLOURS[number % len(COLOURS)],
            "marker": "D" if oracle else _MARKERS[number % len(_MARKERS)],
            "label": look.label(label),
        }
        for number, (oracle, label) in enumerate(methods.itertuples(index=False))
    }


def new_figure(width: float, height: float) -> Figure:
    return StyledFigure((width, height), layout=ConstrainedLayoutEngine(hspace=0.06))


def new_panels(
    count: int, width: float | None, narrowest: float, *, shared: bool = False
) -> tuple[Figure, list[Axes]]:
    """Return a figure `width` inches wide, and its panels, which are at least `narrowest` wide.

    By default the figure takes one column of a paper if its panels fit there side by side.
    """
    width = width or (COLUMN if count * narrowest <= COLUMN else PAGE)
    rows = -(-count // max(1, int(width / narrowest)))
    columns = -(-count // rows)
    figure = new_figure(width, rows * min(3.4, max(1.7, 0.72 * width / columns)))
    panels = list(figure.subplots(rows, columns, sharex=shared, sharey=shared, squeeze=False).flat)
    for axes in panels:  # else the ticks change when a notebook draws them without this style
        axes.tick_params(labelsize=_STYLE["xtick.labelsize"])
    for axes in panels[count:]:
        axes.remove()
    return figure, panels[:count]


def name_panel(axes: Axes, *, title: str = "", x: str = "", y: str = "") -> None:
    """Give a panel its title and the names of its axes, each on as many lines as it needs."""
    figure, place = axes.get_figure(root=True), axes.get_subplotspec()
    assert figure and place
    rows, columns, *_ = place.get_geometry()
    across, up = figure.get_figwidth() / columns - 0.4, figure.get_figheight() / rows - 0.4
    axes.set(title=_wrapped(title, across), xlabel=_wrapped(x, across), ylabel=_wrapped(y, up))


def _wrapped(text: str, inches: float) -> str:
    return textwrap.fill(text, int(inches * _LETTERS_IN_AN_INCH))


def draw_intervals(axes: Axes, points: pd.DataFrame, x: str, y: str, colour: str) -> None:
    """Draw the 95% interval of each coordinate that has one."""
    bars: dict[str, Any] = {
        key: [(sign * (points[f"{name}_{end}"] - points[name])).clip(0) for end, sign in _ENDS]
        for key, name in (("xerr", x), ("yerr", y))
        if f"{name}_low" in points
    }
    line: dict[str, Any] = {"ecolor": colour, "elinewidth": 0.7, "alpha": 0.6, "zorder": 1.9}
    axes.errorbar(points[x], points[y], fmt="none", **line | bars)


def add_legend(figure: Figure, keys: Iterable[dict[str, Any]]) -> None:
    """Add a legend below the panels, in as many columns as fit. A key without a label is left out.

    The figure grows by the legend's height.
    """
    handles = [Line2D([], [], **{"linestyle": "none", **key}) for key in keys if key["label"]]
    labels = [_wrapped(str(each.get_label()), figure.get_figwidth() - 0.6) for each in handles]
    spacing: dict[str, Any] = {"columnspacing": 1, "handletextpad": 0.4, "handlelength": 1.4}
    for columns in range(min(len(labels), int(1.5 * figure.get_figwidth())), 0, -1):
        legend = figure.legend(
            handles, labels, loc="outside lower center", ncols=columns, frameon=False, **spacing
        )
        box = legend.get_window_extent()
        if box.width <= figure.bbox.width or columns == 1:
            return figure.set_figheight(figure.get_figheight() + box.height / figure.dpi)
        legend.remove()


def save(figure: Figure, stem: Path) -> None:
    for kind, undated in (("png", None), ("svg", {"Date": None}), ("pdf", {"CreationDate": None})):
        with atomic(stem.with_suffix(f".{kind}")) as draft:
            figure.savefig(draft, format=kind, dpi=250, metadata=undated)
        figure.set_layout_engine("none")  # the first format has fixed the layout


def axis_name(metric: str, goal: Goal) -> str:
    name = _AXIS_NAMES.get(metric, describe(metric).title)
    hints = {"lower": ", lower is better", "chance": ", 0.5 is best"}
    return printable(name + hints.get(str(goal.metrics.get(metric)), ""))
