"""The plots of the LACUNA and RWKU+ papers, with one configuration of each method."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from orchestrator.progress.console import printable
from orchestrator.reporting.figures import style
from orchestrator.reporting.figures.style import FAINT, INK
from orchestrator.reporting.presentation import COLUMN
from orchestrator.reporting.report_data import ReportData, in_panel
from orchestrator.results.ranking import ranked
from orchestrator.results.searches import METHOD

Draw = Callable[[Axes, str, pd.DataFrame], None]
"""Draws one column of a view, for one testbed's configurations."""


class Views:
    def __init__(self, data: ReportData) -> None:
        self._data, self._styles = data, style.method_styles(data)
        order = ranked(
            data.shown(data.ends).dropna(subset=data.goal.objectives, how="all"), data.goal
        )
        places = {label: place for place, label in enumerate(self._styles)}
        self.shown = order.drop_duplicates(METHOD).sort_values("label", key=lambda k: k.map(places))

    def figures(self) -> Iterator[tuple[str, Figure]]:
        if self.shown.empty:
            return
        metrics, details = self._data.goal.metrics, self._data.details
        attacks = [m for m in metrics if m.endswith("_resurfacing") and f"{m}_n" in self.shown]
        streamed = ["forgetting", "retain", "utility", "precision", "resurfacing", "linkage"]
        during = self._data.steps[self._data.steps.duplicated("trial_id", keep="last")]
        histogram = ["same_fact", "other_fact"] if "gradient_conflict_histogram" in details else []
        views: dict[str, tuple[Sequence[str], Draw]] = {
            "bars": (self._known(["forgetting", "retain", "bystanders", "utility"]), self._bars),
            "resurfacing": (self._known(["resurfacing", *attacks, "linkage"]), self._bars),
            "roc": (["raw"] if "precision_roc" in details else [], self._roc),
            "steps": ([name for name in streamed if during[name].notna().any()], self._steps),
            "conflict": (histogram, self._conflict),
            "costs": (self._known(["retain_cost", "hallucination_cost"]), self._costs),
        }
        for name, (columns, draw) in views.items():
            if columns:
                yield name, self._grid(columns, draw)
        if "precision_layers" in details:
            yield "layers", self._layers()

    def _known(self, metrics: Sequence[str]) -> list[str]:
        return [name for name in metrics if name in self.shown and self.shown[name].notna().any()]

    def _grid(self, columns: Sequence[str], draw: Draw) -> Figure:
        panels, bars = self._data.panels, draw == self._bars
        height = max(1.6, 0.9 + 0.25 * len(self._styles)) if bars else 2.8
        figure = style.new_figure(max(COLUMN, 2.2 * len(columns) + 2 * bars), height * len(panels))
        parts = figure.subfigures(len(panels), squeeze=False).flat
        for part, panel in zip(parts, panels, strict=True):
            part.suptitle(self._data.look.title(panel), fontsize=8)
            row = part.subplots(1, len(columns), sharey=bars, squeeze=False)[0]
            for axes, column in zip(row, columns, strict=True):
                draw(axes, column, in_panel(self.shown, panel))
        if not bars:
            lines = (self._styles[label] for label in self.shown["label"].unique())
            keys = [line | {"linestyle": "-", "marker": ""} for line in lines]
            dashed = {"color": FAINT, "linestyle": "--", "label": "dashed: infeasible"}
            style.add_legend(figure, keys if self.shown["feasible"].all() else [*keys, dashed])
        return figure

    def _lines(self, points: pd.DataFrame, table: pd.DataFrame) -> Iterator[tuple[Any, Any]]:
        """Yield each configuration's rows of a table, and the style of its line."""
        for _, point in points.iterrows():
            if len(rows := table[table["trial_id"].isin(point["trial_ids"].split())]):
                line = "-" if point["feasible"] else "--"
                yield rows, {"color": self._styles[point["label"]]["color"], "linestyle": line}

    def _bars(self, axes: Axes, metric: str, points: pd.DataFrame) -> None:
        places = range(0, -len(points), -1)
        axes.barh(places, points[metric], color=[self._styles[k]["color"] for k in points["label"]])
        if f"{metric}_low" in points:
            ends = points[f"{metric}_low"], points[f"{metric}_high"]
            for colour, width in (("white", 2.2), (INK, 1)):  # so that it shows on any bar
                axes.hlines(places, *ends, colour, lw=width)
        counts = points.get(f"{metric}_n", [None] * len(points))
        for place, value, count in zip(places, points[metric], counts, strict=True):
            text = "null" if pd.isna(value) else "" if pd.isna(count) else f"n={count:.3g}"
            axes.text(1, place, text, transform=axes.get_yaxis_transform(), va="center", size=7)
        axes.set_yticks(places, self._names(points))
        axes.set_xlim(0, max(1.02, axes.get_xlim()[1]))
        axes.set_xlabel(printable(metric.replace("_", " ")))

    def _roc(self, axes: Axes, score: str, points: pd.DataFrame) -> None:
        table = self._data.details["precision_roc"]
        for rows, line in self._lines(points, table[table["score"] == score]):
            curve = np.mean(rows["tpr"].tolist(), axis=0)
            axes.plot(np.linspace(0, 1, len(curve)), curve, **line)
        axes.plot([0, 1], [0, 1], ":", color=FAINT, lw=0.8)
        axes.set(xlabel="false-positive rate", ylabel="true-positive rate", aspect="equal")

    def _steps(self, axes: Axes, metric: str, points: pd.DataFrame) -> None:
        for rows, line in self._lines(points, self._data.steps):
            axes.plot(rows.groupby("step")[metric].mean().dropna(), marker=".", **line)
        axes.set(xlabel="step", ylabel=metric)

    def _conflict(self, axes: Axes, pairs: str, points: pd.DataFrame) -> None:
        for rows, line in self._lines(points, self._data.details["gradient_conflict_histogram"]):
            counts = rows.groupby("low")[pairs].sum()
            axes.stairs(counts / max(1, counts.sum()), [*counts.index, 1], linewidth=1.4, **line)
        axes.set(xlabel=f"gradient cosine, {pairs.replace('_', ' ')}", ylabel="share of pairs")

    def _costs(self, axes: Axes, cost: str, points: pd.DataFrame) -> None:
        names = [name for name in self._data.goal.metrics if name.startswith(f"{cost}_at_")]
        levels = [float(name.rpartition("_")[2]) for name in names]
        for rows, line in self._lines(points, self._data.results):
            axes.plot(levels, rows[names].mean(skipna=False), marker="o", **line)
        axes.set(xlabel="forget recall lost (%)", ylabel=cost.replace("_", " "), xticks=levels)

    def _layers(self) -> Figure:
        table, shown = self._data.details["precision_layers"], self.shown
        table = table[table["mask"] == "forget"].astype({"auc": float})
        figure, panels = style.new_panels(len(shown), None, 3.25)
        shown = shown.sort_values("n_params", kind="stable")
        for axes, name, (_, point) in zip(
            panels, self._names(shown), shown.iterrows(), strict=False
        ):
            trials = table[table["trial_id"].isin(point["trial_ids"].split())]
            cells = trials.pivot_table("auc", "component", "layer")
            values = cells if len(cells) else [[np.nan]]
            image = axes.imshow(values, "PuOr_r", vmin=0, vmax=1, aspect="auto")
            axes.set_yticks(range(len(cells)), map(printable, cells.index), fontsize=7)
            ticks = range(0, len(cells.columns), 1 + len(cells.columns) // 9)
            axes.set_xticks(ticks, [f"{cells.columns[tick]:g}" for tick in ticks])
            axes.set_title(printable(f"{point['testbed']}\n{name}"), fontsize=8, color=INK)
            axes.set_xlabel("layer")
        figure.colorbar(image, ax=panels, label="ROC-AUC (0.5 is chance)")
        return figure

    def _names(self, points: pd.DataFrame) -> list[str]:
        pairs = zip(points["label"].map(self._data.look.label), points["feasible"], strict=True)
        return [label if feasible else f"{label}, infeasible" for label, feasible in pairs]
