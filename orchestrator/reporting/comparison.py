"""Compares methods: hypervolume, best configuration and matched utility."""

from typing import Any

import moocore
import numpy as np
import pandas as pd

from lacuna.auditing.scores import HEADLINE
from orchestrator.reporting.report_data import ReportData
from orchestrator.results.pareto import Goal
from orchestrator.results.ranking import is_usable, ranked
from orchestrator.results.searches import METHOD

_LEVELS = (0.99, 0.95, 0.9, 0.8)


def above_reference(points: pd.DataFrame, goal: Goal) -> pd.DataFrame:
    """Return how far each objective is above 0, or below 1 where lower is better."""
    return goal.merits(points) + np.array([goal.sign(name) < 0 for name in goal.objectives])


def hypervolume(points: pd.DataFrame, goal: Goal) -> float | None:
    """Return the hypervolume from that reference, or None if a point lies beyond it."""
    gains = above_reference(points, goal).to_numpy(float)
    if (gains < 0).any():
        return None
    origin = np.zeros(len(goal.objectives))
    return moocore.hypervolume(gains, ref=origin, maximise=True) if len(gains) else 0.0


def shown_columns(points: pd.DataFrame, goal: Goal) -> list[str]:
    """Return the headline metrics and the goal's, with their intervals."""
    metrics = dict.fromkeys([*goal.objectives, *HEADLINE, *goal.require])
    heads = ["step", "seeds", "chosen_on", "verdict", "passed"]
    names = [f"{name}{end}" for name in metrics for end in ("", "_n", "_low", "_high")]
    return [name for name in [*heads, *names, "front_share"] if name in points]


def methods_table(data: ReportData) -> pd.DataFrame:
    """Return each method's trial counts, hypervolume and best point on each testbed."""
    goal, points = data.goal, data.points
    best = ranked(points[is_usable(points)], goal).drop_duplicates(METHOD).set_index(METHOD)
    columns, feasible = shown_columns(points, goal), points[points["feasible"].astype(bool)]
    rows = []
    for key, trials in data.reported.groupby(METHOD):
        statuses = trials["status"].value_counts()
        row: dict[str, Any] = dict(zip(METHOD, key, strict=True)) | {"trials": len(trials)}
        row["infeasible"] = statuses.get("done", 0) - trials["feasible"].sum()
        row |= {name: statuses.get(name, 0) for name in ("failed", "diverged", "pruned")}
        method_points = feasible[(feasible[METHOD] == list(key)).all(axis=1)]
        row["on_front"] = method_points["on_front"].sum()
        row["hypervolume"] = hypervolume(method_points, goal)
        if key in best.index:
            point = best.loc[key]
            row |= {"best": point["settings"], **point[columns]}
            row |= data.command_columns(point)
        rows.append(row)
    heads = [*METHOD, "trials", "infeasible", "failed", "diverged", "pruned", "on_front"]
    return pd.DataFrame(
        rows, columns=[*heads, "hypervolume", "best", *columns, "command", "commands"]
    )


def matched_table(data: ReportData) -> pd.DataFrame:
    """Return each method's best configuration whose mean utility is at least each level."""
    points, goal = data.points, data.goal
    columns = ["utility_at_least", *METHOD, "settings", "feasible", *shown_columns(points, goal)]
    if "utility" not in points:
        return pd.DataFrame(columns=columns)
    parts = []
    for level in _LEVELS:  # the level takes the place of `require`
        enough = points[points["utility"] >= level - 1e-12]
        best = ranked(enough.assign(feasible=True), goal).drop_duplicates(METHOD).index
        parts.append(points.loc[best].assign(utility_at_least=level)[columns])
    return pd.concat(parts).sort_values(["testbed", "field"], kind="stable")
