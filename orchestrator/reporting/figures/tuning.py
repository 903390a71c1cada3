"""The figures of the tuning: each scale's curve, and the best settings by the model's size."""

from collections.abc import Mapping

import pandas as pd
from matplotlib.figure import Figure

from orchestrator.progress.console import printable
from orchestrator.reporting.figures import style
from orchestrator.reporting.presentation import INFEASIBLE, WEIGHTS, weights_in_words
from orchestrator.reporting.report_data import ReportData
from orchestrator.results.searches import METHOD, parameters_of

_NARROWEST = 1.6
_LINES = {"forgetting": "-", "retain": "-.", "bystanders": "--", "utility": ":"}
_APART = 0.03
"""Error bars stand apart by this share of the axis, so that they do not cover each other."""


def draw_scales(data: ReportData, curves: pd.DataFrame) -> Figure:
    """Plot forgetting and the damage against the scale, with a panel for each search."""
    look, searches = data.look, curves.groupby(METHOD, sort=False)
    figure, panels = style.new_panels(len(searches), look.width, _NARROWEST)
    colours = dict(zip(_LINES, style.COLOURS, strict=False))
    for axes, ((testbed, _, label), curve) in zip(panels, searches, strict=True):
        for metric, line in _LINES.items():
            axes.plot(curve["scale"], curve[metric], line, marker=".", color=colours[metric])
        axes.axvline(curve.loc[curve["chosen"], "scale"].max(), color=style.FAINT, lw=0.8)
        axes.set_xlim(0, 1.02)
        title = f"{look.label(label)} on {look.label(testbed)}"
        if curve["validation"].all():
            title += ", validation"
        style.name_panel(axes, title=title, x="Scale")
    keys = [{"color": colours[m], "linestyle": _LINES[m], "label": look.label(m)} for m in _LINES]
    style.add_legend(figure, [*keys, {"color": style.FAINT, "linestyle": "-", "label": "chosen"}])
    return figure


def draw_sizes(data: ReportData, sizes: pd.DataFrame) -> Figure:
    """Plot the objectives against the model's size."""
    metrics = dict.fromkeys([*data.goal.objectives, *data.goal.axes])
    return _by_size(
        data,
        sizes,
        {m: data.look.label(m, style.axis_name(m, data.goal)) for m in metrics if m in sizes},
    )


def draw_best_settings(data: ReportData, sizes: pd.DataFrame) -> Figure | None:
    """Plot each numeric parameter whose best value changes with the model's size."""
    numeric = parameters_of(sizes).select_dtypes("number")
    changing = numeric.loc[:, (numeric.groupby(sizes["label"]).nunique() > 1).any()]
    if changing.empty:
        return None
    table = sizes.join(changing.add_prefix("Best "))
    names = {f"Best {name}": printable(f"Best {name}") for name in changing}
    figure = _by_size(data, table, names)
    for axes, (_, values) in zip(figure.axes, changing.items(), strict=True):
        if values.min() > 0 and values.max() > 10 * values.min():
            axes.set_yscale("log")
            # The default labels of a logarithmic axis are formulas, which the style turns off.
            axes.yaxis.set_major_formatter("{x:g}")
            axes.yaxis.set_minor_formatter("")
    return figure


def _by_size(data: ReportData, sizes: pd.DataFrame, names: Mapping[str, str]) -> Figure:
    """Draw a panel for each column of `names`, with a line for each method."""
    look, counts = data.look, sorted(set(sizes["n_params"]))
    styles = {k: v for k, v in style.method_styles(data).items() if k in set(sizes["label"])}
    if look.error_bars:
        steps = sizes["label"].map(list(styles).index) - (len(styles) - 1) / 2
        shifts = (counts[-1] / counts[0]) ** (_APART * steps)
        sizes = sizes.assign(n_params=sizes["n_params"] * shifts)
    figure, panels = style.new_panels(len(names), look.width, _NARROWEST)
    for axes, (column, name) in zip(panels, names.items(), strict=True):
        for (label, _), own in sizes.groupby(["label", "field"]):
            line, hollow = styles[label], own[~own["feasible"].astype(bool)]
            axes.plot(own["n_params"], own[column], **line)
            axes.plot(hollow["n_params"], hollow[column], ls="none", mfc="white", **line)
            if look.error_bars:
                style.draw_intervals(axes, own, "n_params", column, line["color"])
        axes.set_xscale("log")
        axes.margins(x=0.12)
        axes.set_xticks(counts, map(weights_in_words, counts))
        axes.set_xticks([], minor=True)
        style.name_panel(axes, x=look.label(WEIGHTS), y=name)
    keys = list(styles.values())
    if not sizes["feasible"].all():
        hollow = {"marker": "s", "color": style.INK, "mfc": "none"}
        keys.append(hollow | {"label": look.label(INFEASIBLE)})
    style.add_legend(figure, keys)
    return figure
