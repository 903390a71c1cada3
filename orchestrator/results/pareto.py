"""Feasibility and Pareto fronts."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import moocore
import numpy as np
import pandas as pd

from lacuna.auditing import protocol
from lacuna.auditing.verdict import VERDICTS
from lacuna.common.errors import InputError, KeyName, unknown
from lacuna.common.metrics import CHANCE, Metrics, gain
from orchestrator.results.records import Report, RunManifest

GIVEN = ["oracle", "all_data"]
"""What a method may be given beyond the others. Only those that agree in it compete on a front."""
CONFIGURATION = ["testbed", "field", "name", "method", "localizer", "params", *GIVEN]
"""Trials that agree in these columns differ only in their seed."""
_OLDER = "no_trace (older protocol)"
RANKS = {name: rank for rank, name in enumerate([*VERDICTS[:-1], _OLDER, VERDICTS[-1]])}
"""The verdicts as they are shown, from the worst to the best."""
_FROM_THE_WORST = {"verdict_rank": True, "passed": True, "forgetting": True}
_FROM_THE_WORST |= {"resurfacing": False, "linkage_distance": False, "utility": True}
"""The columns that order a configuration's seeds from the worst, and whether each ascends."""


@dataclass(frozen=True)
class Goal:
    """The objectives of a front, and the bounds that a trial must meet to compete."""

    metrics: Metrics
    objectives: list[str]
    require: dict[str, float]
    if_measured: Sequence[str] = ()
    """The bounds that a null meets, as it does for `passed`."""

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
            stored.get("if_measured", ()) if require is None else (),
        )
        if objectives is not None or require is not None:
            goal.check()
        return goal

    @classmethod
    def of_run(cls, manifest: RunManifest) -> "Goal":
        return cls(manifest.metrics, manifest.objectives, manifest.require, manifest.if_measured)

    @property
    def axes(self) -> list[str]:
        """The two metrics of the plot. A single objective is drawn against a measure of damage."""
        others = [
            name for name in ("forgetting", "utility", *self.metrics) if self.metrics.get(name)
        ]
        return [*dict.fromkeys([*self.objectives, *others]), *self.objectives][:2]

    def sign(self, metric: str) -> int:
        """Return 1 if a higher value is better, and else -1."""
        return -1 if self.metrics.get(metric) in ("lower", "chance") else 1

    def gain(self, metric: str, values: Any) -> Any:
        """Turn single trials' values so that higher is better. Average seeds only after this."""
        return gain(self.metrics.get(metric), values)

    def denoised(self, metric: str, gains: Any, columns: Any) -> Any:
        """Make all mean gains equal that chance could explain.

        `columns` may hold an AUC's own margin as METRIC_noise, and the number of linked people.
        """
        if (noise := columns.get(f"{metric}_noise")) is not None:
            return np.where(gains <= CHANCE + noise, CHANCE, gains)
        if self.metrics.get(metric) == "chance":
            return np.where(-gains <= _linkage_noise(columns), 0, gains)
        return gains

    def chance_band(self, metric: str, points: pd.DataFrame) -> tuple[float, float] | None:
        """Return the values of a metric that tie on these points' front, since they are chance."""
        if f"{metric}_noise" in points and pd.notna(noise := points[f"{metric}_noise"].max()):
            return min(CHANCE - noise, points[metric].min()), CHANCE + noise
        if self.metrics.get(metric) == "chance":
            noise = pd.Series(_linkage_noise(points)).max()
            return (CHANCE - noise, CHANCE + noise) if pd.notna(noise) else None
        return None

    def merits(self, points: pd.DataFrame) -> pd.DataFrame:
        """Return what the objectives of `configurations` are ranked by. Higher is better."""
        merits = pd.DataFrame(index=points.index)
        for name in self.objectives:
            at_chance = self.metrics.get(name) == "chance"
            gains = self.sign(name) * points[f"{name}_distance" if at_chance else name]
            merits[name] = self.denoised(name, gains.astype(float), points)
        # Rounded, so that equal means stay tied whatever order their seeds were added in.
        return merits.dropna().round(12)

    def shortfall(self, metric: str, values: Any) -> Any:
        """Return how far values miss the required bound. They meet it at 0 or below."""
        # A ratio that is exactly on the bound may be computed one rounding error beyond it.
        missed = self.gain(metric, self.require[metric]) - self.gain(metric, values) - 1e-12
        return np.nan_to_num(missed) if metric in self.if_measured else missed

    def bounds(self) -> list[str]:
        """Write out each requirement."""
        return [
            f"{1 - bound:g} <= {name} <= {bound:g}"
            if self.metrics.get(name) == "chance"
            else f"{name} {'>=' if self.sign(name) > 0 else '<='} {bound:g}"
            for name, bound in self.require.items()
        ]

    def met_by(self, report: Report) -> bool:
        values = report.metrics
        return report.status == "done" and all(
            self.shortfall(name, values.get(name, np.nan)) <= 0 for name in self.require
        )

    def check(self, at: KeyName | None = None) -> None:
        """Refuse an unknown metric. `at` names the flags or arguments that have changed a goal."""
        directed = [name for name, better in self.metrics.items() if better]
        for key, names in (("objectives", self.objectives), ("require", self.require)):
            for name in names:
                if name not in directed:
                    cause = unknown("metric", name, directed)
                    advice = f"no scorer of this sweep ranks by {name!r}, so add one or set `{key}`"
                    raise InputError(f"{at(key)}: {cause}" if at else f"{key}: {advice}: {cause}")
        for name, bound in self.require.items():
            if self.metrics[name] == "chance" and bound < CHANCE:
                cause = "expected the upper end of a range around 0.5, such as 0.6 for 0.4 to 0.6"
                raise InputError(f"{(at or str)('require')}: {name}: {cause}")
        if len(set(self.objectives)) < max(1, len(self.objectives)):
            raise InputError(
                f"{(at or str)('objectives')}: expected one or more metrics, each once"
            )


def _linkage_noise(columns: Any) -> Any:
    return 1.96 / np.sqrt(12 * columns.get("n_linkage", np.nan))


def feasible(results: pd.DataFrame, goal: Goal) -> pd.Series:
    """Return whether each trial is done and meets `require`."""
    meets = results["status"] == "done"
    for name in goal.require:
        meets &= goal.shortfall(name, results[name].astype(float)) <= 0
    return meets.astype(bool)


def by_configuration(trials: pd.DataFrame) -> Any:
    """Group trials by configuration, in order. Each streamed step is a group of its own."""
    keys = [*CONFIGURATION, "step"] if "step" in trials else CONFIGURATION
    return trials.groupby(keys, dropna=False, sort=False)


def across_seeds(verdicts: Iterable[object]) -> str | None:
    """Return the seeds' common verdict, or else each verdict with its count, the worst first."""
    counts = Counter(verdict for verdict in verdicts if isinstance(verdict, str))
    if len(counts) < 2:
        return next(iter(counts), None)
    return ", ".join(f"{verdict} ({counts[verdict]})" for verdict in RANKS if counts[verdict])


def _worst_status(statuses: Iterable[str]) -> str:
    return next((status for status in statuses if status != "done"), "done")


def configurations(results: pd.DataFrame, goal: Goal) -> pd.DataFrame:
    """Return each configuration's means across seeds, and whether it is on its front.

    It competes only if all its seeds are feasible, and a mean exists only if every seed has the
    metric, so one lucky seed cannot carry it. Tuning trials are left out.
    """
    results = results[~results["tuning"]]
    older = results["verdict"].eq("no_trace") & results["protocol"].ne(protocol.VERSION)
    results = results.assign(verdict=results["verdict"].mask(older.fillna(False), _OLDER))
    metrics = list(
        dict.fromkeys([*goal.metrics, *goal.objectives, *goal.require, *results.filter(["scale"])])
    )
    trials = results.astype(dict.fromkeys(metrics, float)).copy()  # the copy defragments it
    trials["feasible"] = feasible(results, goal)
    trials["verdict_rank"] = trials["verdict"].map(RANKS).astype(float)
    for name in (name for name, better in goal.metrics.items() if better == "chance"):
        trials[f"{name}_distance"] = -goal.gain(name, trials[name])
        metrics.append(f"{name}_distance")
    groups = by_configuration(trials)
    table = groups.agg(
        n_params=("n_params", "first"),
        mask_tuned=("mask_tuned", "any"),
        seeds=("seed", "size"),
        trial_ids=("trial_id", " ".join),
        status=("status", _worst_status),
        feasible=("feasible", "all"),
        verdict=("verdict", across_seeds),
        passed=("passed", "all"),
        verdict_rank=("verdict_rank", "min"),
        precision_noise=("precision_noise", "max"),
    )
    worst_first = [name for name in _FROM_THE_WORST if name in trials]
    rising = [_FROM_THE_WORST[name] for name in worst_first]
    evidence = trials.sort_values(worst_first, ascending=rising, kind="stable")["evidence"]
    table["evidence"] = evidence.groupby(groups.ngroup()).first().to_numpy()
    means = groups[metrics].mean().where(groups[metrics].count().eq(groups.size(), axis=0))
    table = table.reset_index().join(means.reset_index(drop=True)).copy()

    table["on_front"] = False
    # A null must never reach moocore, where it would displace the whole front.
    merits = goal.merits(table[table["feasible"].astype(bool)])
    for _, group in table.loc[merits.index].groupby(["testbed", "field", *GIVEN]):
        points = merits.loc[group.index].to_numpy(float)
        best = moocore.is_nondominated(points, maximise=True, keep_weakly=True)
        table.loc[group.index[best], "on_front"] = True
    return table


def is_blind(points: pd.DataFrame) -> pd.Series:
    """Return whose method had neither the true mask nor all of the data."""
    return ~points[GIVEN].astype(bool).any(axis=1)


def worth_keeping(results: pd.DataFrame) -> pd.Series:
    """Return whose weights `keep_weights: front` keeps."""
    return results["on_front"] | results["passed"]


def add_front_columns(results: pd.DataFrame, goal: Goal) -> pd.DataFrame:
    """Add the columns `feasible` and `on_front`."""
    table = configurations(results, goal)
    winners = " ".join(table.loc[table["on_front"], "trial_ids"]).split()
    on_front = results["trial_id"].isin(winners)
    return results.assign(feasible=feasible(results, goal), on_front=on_front)
