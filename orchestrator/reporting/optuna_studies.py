"""Gives a run's searches to Optuna's own plots and dashboard."""

from typing import Any

import optuna
import pandas as pd
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution
from optuna.trial import FrozenTrial, TrialState, create_trial

from orchestrator.reporting.report_data import ReportData
from orchestrator.results.pareto import Goal
from orchestrator.results.searches import METHOD, parameters_of


def as_studies(data: ReportData, storage: str | None) -> dict[str, optuna.Study]:
    """Make a study of each search. One that `storage` holds under the same name is replaced."""
    goal, studies = data.goal, {}
    directions: list[Any] = [
        "maximize" if goal.sign(name) > 0 else "minimize" for name in goal.objectives
    ]
    for key, points in data.tried.groupby(METHOD, sort=False):
        testbed, field, label = key
        name = f"{data.manifest.name}: {label} on {testbed}, {field}"
        if storage and name in optuna.get_all_study_names(storage):
            optuna.delete_study(study_name=name, storage=storage)
        study = optuna.create_study(storage=storage, study_name=name, directions=directions)
        study.set_user_attr("objectives", goal.objectives)
        params = parameters_of(points)
        axes = _distributions(params, data.ranges[(data.ranges[METHOD] == list(key)).all(axis=1)])
        study.add_trials(_trial(row, params.loc[at], axes, goal) for at, row in points.iterrows())
        studies[name] = study
    return studies


def _distributions(params: pd.DataFrame, ranges: pd.DataFrame) -> dict[str, BaseDistribution]:
    texts = {name: list(column.map(str).unique()) for name, column in params.items()}
    axes: dict[str, BaseDistribution] = {
        name: CategoricalDistribution(values) for name, values in texts.items() if len(values) > 1
    }
    if "scale" in axes:  # `auto` has chosen it, or else a range below says more
        axes["scale"] = FloatDistribution(0, max(1, params["scale"].max()))
    for row in ranges.itertuples():
        axes[row.parameter] = FloatDistribution(row.low, row.high, log=row.log)
    return axes


def _trial(
    point: pd.Series, params: pd.Series, axes: dict[str, BaseDistribution], goal: Goal
) -> FrozenTrial:
    values: dict[str, Any] = {
        name: float(params[name]) if isinstance(axis, FloatDistribution) else str(params[name])
        for name, axis in axes.items()
        if pd.notna(params[name]) is not False
    }
    # Of a metric that is best at chance, the distance from chance is minimised.
    names = [f"{n}_distance" if goal.metrics.get(n) == "chance" else n for n in goal.objectives]
    outcome: dict[str, Any] = {"values": [point[name] for name in names]}
    outcome["constraints"] = {"require": 0.0 if point["feasible"] else 1.0}
    if point[names].isna().any():
        outcome = {"state": TrialState.PRUNED if point["status"] == "pruned" else TrialState.FAIL}
    return create_trial(
        params=values,
        distributions={name: axes[name] for name in values},
        user_attrs={"trial_ids": point["trial_ids"]},
        **outcome,
    )
