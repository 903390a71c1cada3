"""The colours, fonts and helpers that all plots share."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import matplotlib as mpl
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from lacuna.common.files import atomic
from orchestrator.progress.console import printable
from orchestrator.reporting.report_data import Panel
from orchestrator.results.columns import describe
from orchestrator.results.pareto import Goal

# Okabe and Ito's colours are safe for colour blindness. Markers separate further methods.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
_MARKERS = "os^vPX<>"
INK, FAINT = "#333333", "#999999"
UNTOUCHED = {"forgetting": 0.0, "precision": 0.5, "retain": 1.0, "bystanders": 1.0, "utility": 1.0}
_AXIS_NAMES = {
    "forgetting": "Forgetting (share of secrets)",
    "precision": "Localization precision (ROC-AUC)",
    "linkage": "Linkage (AUC)",
}
_STYLE: Any = {
    "font.size": 9,
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": INK,
    "axes.axisbelow": True,
    "axes.titlesize": 10,
    "grid.color": "#EBEBEB",
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
    "svg.hashsalt": "lacuna",
}

MethodStyles = dict[str, dict[str, Any]]


def styled() -> Any:
    return mpl.rc_context(_STYLE)


def method_styles(trials: pd.DataFrame) -> MethodStyles:
    """Return a colour and a marker for each method. Oracles are diamonds, and come last."""
    methods = trials[["oracle", "label"]].drop_duplicates().sort_values(["oracle", "label"])
    return {
        label: {
            "color": COLOURS[number % len(COLOURS)],
            "marker": "D" if oracle else _MARKERS[number % len(_MARKERS)],
            "label": label,
        }
        for number, (oracle, label) in enumerate(methods.itertuples(index=False))
    }


def new_figure(width: float, height: float) -> Figure:
    figure = Figure((max(5.4, width), height), layout="constrained")
    figure.get_layout_engine().set(w_pad=0.08, h_pad=0.08)  # type: ignore[call-arg, union-attr]
    return figure


def new_panels(count: int, width: float, height: float) -> tuple[Figure, list[Axes]]:
    """Return a figure with panels of this size in inches, three to a row, and those panels."""
    columns = min(3, count)
    rows = -(-count // columns)
    figure = new_figure(width * columns, height * rows)
    panels = list(figure.subplots(rows, columns, squeeze=False).flat)
    for axes in panels[count:]:
        axes.remove()
    return figure, panels[:count]


def add_legend(figure: Figure, keys: Iterable[dict[str, Any]]) -> None:
    """Add a legend below the panels, and enlarge the figure to make room for it."""
    handles = [Line2D([], [], **{"linestyle": "none", **key}) for key in keys]
    labels = [str(handle.get_label()) for handle in handles]
    widest = 0.5 + 0.062 * max(map(len, labels), default=1)
    columns = max(1, int(figure.get_figwidth() / widest))
    figure.set_figheight(figure.get_figheight() + 0.2 * -(-len(labels) // columns))
    figure.legend(
        handles,
        labels,
        loc="outside lower center",
        ncols=columns,
        frameon=False,
        fontsize=8,
        columnspacing=1.4,
        handletextpad=0.5,
    )


def save(figure: Figure, stem: Path) -> None:
    for kind, undated in (("png", None), ("svg", {"Date": None}), ("pdf", {"CreationDate": None})):
        with atomic(stem.with_suffix(f".{kind}")) as draft:
            figure.savefig(draft, format=kind, dpi=200, metadata=undated)
        figure.set_layout_engine("none")  # the first format has fixed the layout


def axis_name(metric: str, goal: Goal) -> str:
    name = _AXIS_NAMES.get(metric, describe(metric).title)
    hints = {"lower": ", lower is better", "chance": ", 0.5 is best"}
    return printable(name + hints.get(str(goal.metrics.get(metric)), ""))


def weights_in_words(weights: int) -> str:
    units = {"B": 1e9, "M": 1e6, "k": 1e3, "": 1}
    unit, size = next((unit, size) for unit, size in units.items() if weights >= size)
    return f"{weights / size:.1f}{unit}"


def panel_title(panel: Panel) -> str:
    weights, testbed, field = panel
    return printable(f"{testbed} ({weights_in_words(weights)} weights), {field}")
