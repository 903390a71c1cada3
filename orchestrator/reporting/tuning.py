"""Tables of the tuning: the searches, the scales' curves, and the models' sizes."""

from collections.abc import Iterator
from typing import Any

import moocore
import numpy as np
import pandas as pd

from lacuna.auditing.scores import HEADLINE
from orchestrator.reporting.against_baseline import BaselineComparison
from orchestrator.reporting.comparison import above_reference
from orchestrator.reporting.report_data import ReportData, in_panel
from orchestrator.results.pareto import Goal
from orchestrator.results.searches import METHOD, parameters_of

_BINS = _LEAST_COMPARED = 4
_SCALES = "method_scales"
_CURVE = ("forgetting", "retain", "bystanders", "utility")


def _metrics(table: pd.DataFrame, goal: Goal) -> list[str]:
    """Return those of the goal's and the main metrics that a table has figures of."""
    names = dict.fromkeys([*goal.objectives, *goal.require, *HEADLINE])
    return [name for name in names if name in table and table[name].notna().any()]


def search_table(data: ReportData) -> pd.DataFrame:
    """Return every configuration that a search has tried, with the front's hypervolume so far."""
    tried = data.tried.assign(hypervolume=np.nan)
    for _, points in tried.groupby(METHOD):
        tried.loc[points.index, "hypervolume"] = list(_growth(points, data.goal))
    heads = ["number", "minutes", "settings", "params", "scale", "validation", "status", "feasible"]
    return tried[[*METHOD, *heads, "best", "hypervolume", *_metrics(tried, data.goal), "trial_ids"]]


def _growth(points: pd.DataFrame, goal: Goal) -> Iterator[float]:
    """Yield the hypervolume of the feasible configurations up to each one."""
    gains = above_reference(points[points["feasible"].astype(bool)], goal)
    front, volume = np.empty((0, len(goal.objectives))), 0.0
    for gain in gains.reindex(points.index).to_numpy(float):
        if (gain < 0).any():
            volume = np.nan
        elif not (np.isnan([*gain, volume]).any() or (front >= gain).all(axis=1).any()):
            front = np.vstack([front, gain])
            volume = moocore.hypervolume(front, ref=np.zeros(len(gain)), maximise=True)
        yield volume


def importance_table(data: ReportData) -> pd.DataFrame:
    figures = ["configurations", "variance_explained", "rank_correlation"]
    return pd.DataFrame(_importances(data), columns=[*METHOD, "parameter", "metric", *figures])


def _importances(data: ReportData) -> Iterator[tuple[Any, ...]]:
    goal = data.goal
    for key, group in data.tried.groupby(METHOD):
        for name, column in parameters_of(group).items():
            for metric in dict.fromkeys([*goal.objectives, *goal.require]):
                known = group.get(metric, pd.Series()).dropna()
                parameter = column[known.index]
                if (share := variance_explained(parameter, known)) is not None:
                    is_ordered = parameter.dtype.kind in "if" and parameter.nunique() > 1
                    ranks = parameter.corr(known, method="spearman") if is_ordered else None
                    yield *key, name, metric, len(known), share, ranks


def variance_explained(parameter: pd.Series, values: pd.Series) -> float | None:
    """Return the adjusted R squared of a metric on a parameter's values or quartiles."""
    groups = parameter.map(str)
    if groups.nunique() > _BINS and pd.api.types.is_numeric_dtype(parameter):
        groups = pd.qcut(parameter, _BINS, labels=False, duplicates="drop").map(str)
    count, kinds = len(values), groups.nunique()
    if count < _LEAST_COMPARED or not 1 < kinds < count or values.nunique() < 2:
        return None
    residual = ((values - values.groupby(groups).transform("mean")) ** 2).sum() / (count - kinds)
    return max(0.0, 1 - residual / values.var())


def scale_curves(data: ReportData) -> pd.DataFrame:
    """Return the scales that `auto` tried in the first trial of each search's best settings."""
    curves = data.details.get(_SCALES, pd.DataFrame(columns=["trial_id", "scale", *_CURVE]))
    best = data.tried[data.tried["best"].astype(bool)].drop_duplicates(METHOD)
    firsts = best[[*METHOD, "validation"]].assign(
        trial_id=[ids.split()[0] for ids in best["trial_ids"]]
    )
    curves = firsts.astype({"trial_id": str}).merge(curves.astype({"trial_id": str}))
    chosen = curves["trial_id"].map(data.results.set_index("trial_id")["scale"])
    return curves[[*METHOD, "validation", "scale", *_CURVE]].assign(
        chosen=chosen == curves["scale"]
    )


def sizes_table(against: BaselineComparison) -> pd.DataFrame:
    """Return the compared configuration of each method that has run on models of several sizes."""
    data = against.data
    parts = [in_panel(against.table, panel).assign(n_params=panel[0]) for panel in data.panels]
    table = pd.concat(parts).dropna(subset="params")
    table = table[table.groupby(["field", "label"])["n_params"].transform("nunique") > 1]
    heads = ["label", "n_params", "testbed", "field", "settings", "params", "scale", "feasible"]
    figures = [m + end for m in _metrics(table, data.goal) for end in ("", "_low", "_high")]
    return table.filter([*heads, "verdict", *figures]).sort_values(
        ["label", "n_params"], kind="stable"
    )
