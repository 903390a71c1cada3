"""Feasibility and Pareto fronts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import moocore
import pandas as pd

from lacuna.common.errors import InputError, unknown
from lacuna.common.metrics import Metrics
from orchestrator.results.records import Report, RunManifest

CONFIGURATION = ["testbed", "field", "method", "localizer", "params", "oracle"]
"""Trials that agree in these columns differ only in their seed."""


@dataclass(frozen=True)
class Goal:
    """The objectives of a front, and the bounds that a trial must meet to compete."""

    metrics: Metrics
    objectives: list[str]
    require: dict[str, float]

    @classmethod
    def of(
        cls,
        results: pd.DataFrame,
        objectives: Sequence[str] | None = None,
        require: Mapping[str, float] | None = None,
    ) -> "Goal":
        """Return the goal that a results table carries, with any changes."""
        if "goal" not in results.attrs:
            raise InputError("this table does not say which way its metrics run; use load_results")
        stored = results.attrs["goal"]
        goal = cls(
            stored["metrics"],
            list(stored["objectives"] if objectives is None else objectives),
            dict(stored["require"] if require is None else require),
        )
        if objectives is not None or require is not None:
            goal.check()
        return goal

    @classmethod
    def of_run(cls, manifest: RunManifest) -> "Goal":
        return cls(manifest.metrics, manifest.objectives, manifest.require)

    def sign(self, metric: str) -> int:
        """Return 1 if a higher value is better, and else -1."""
        return -1 if self.metrics.get(metric) == "lower" else 1

    def shortfall(self, metric: str, values: Any) -> Any:
        """Return how far values miss the required bound. They meet it at 0 or below."""
        # A ratio that is exactly on the bound may be computed one rounding error beyond it.
        return self.sign(metric) * (self.require[metric] - values) - 1e-12

    def met_by(self, report: Report) -> bool:
        values = report.metrics
        return report.status == "done" and all(
            name in values and self.shortfall(name, values[name]) <= 0 for name in self.require
        )

    def check(self, *, flags: bool = False) -> None:
        dashes = "--" if flags else ""
        directed = [name for name, better in self.metrics.items() if better]
        for key, names in (("objectives", self.objectives), ("require", self.require)):
            for name in names:
                if name not in directed:
                    cause = unknown("metric", name, directed)
                    advice = f"no scorer of this sweep ranks by {name!r}, so add one or set `{key}`"
                    raise InputError(f"--{key}: {cause}" if flags else f"{key}: {advice}: {cause}")
        if len(set(self.objectives)) < max(2, len(self.objectives)):
            raise InputError(f"{dashes}objectives: expected two or more metrics, each once")


def feasible(results: pd.DataFrame, goal: Goal) -> pd.Series:
    """Return whether each trial is done and meets `require`. A null meets no bound."""
    meets = results["status"] == "done"
    for name in goal.require:
        meets &= goal.shortfall(name, results[name].astype(float)) <= 0
    return meets.astype(bool)


def by_configuration(trials: pd.DataFrame) -> Any:
    """Group trials by configuration, in order. Each streamed step is a group of its own."""
    keys = [*CONFIGURATION, "step"] if "step" in trials else CONFIGURATION
    return trials.groupby(keys, dropna=False, sort=False)


def configurations(results: pd.DataFrame, goal: Goal) -> pd.DataFrame:
    """Return each configuration's means across seeds, and whether it is on its front.

    It competes only if all its seeds are feasible, and a mean exists only if every seed has the
    metric, so one lucky seed cannot carry it. Validation trials are left out.
    """
    results = results[~results["validation"]]
    metrics = list(dict.fromkeys([*goal.metrics, *goal.objectives]))
    trials = results.astype(dict.fromkeys(metrics, float)).copy()  # the copy defragments it
    trials["feasible"] = feasible(results, goal)
    groups = by_configuration(trials)
    table = groups.agg(
        n_params=("n_params", "first"),
        mask_tuned=("mask_tuned", "any"),
        seeds=("seed", "size"),
        trial_ids=("trial_id", " ".join),
        feasible=("feasible", "all"),
    )
    means = groups[metrics].mean().where(groups[metrics].count().eq(groups.size(), axis=0))
    table = table.reset_index().join(means.reset_index(drop=True)).copy()

    table["on_front"] = False
    # A null must never reach moocore, where it would displace the whole front.
    competing = table[table["feasible"].astype(bool)].dropna(subset=goal.objectives)
    maximise = [goal.sign(name) > 0 for name in goal.objectives]
    for _, group in competing.groupby(["testbed", "field", "oracle"]):
        # Rounded, so that equal means stay tied whatever order their seeds were added in.
        points = group[goal.objectives].round(12).to_numpy(float)
        best = moocore.is_nondominated(points, maximise=maximise, keep_weakly=True)
        table.loc[group.index[best], "on_front"] = True
    return table


def add_front_columns(results: pd.DataFrame, goal: Goal) -> pd.DataFrame:
    """Add the columns `feasible` and `on_front`."""
    table = configurations(results, goal)
    winners = " ".join(table.loc[table["on_front"], "trial_ids"]).split()
    on_front = results["trial_id"].isin(winners)
    return results.assign(feasible=feasible(results, goal), on_front=on_front)
