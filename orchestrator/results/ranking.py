"""Orders configurations from the best, and says in words which one that is."""

import numpy as np
import pandas as pd

from lacuna.auditing.protocol import KEPT
from lacuna.auditing.verdict import damage
from orchestrator.results.pareto import RANKS, Goal

_SILENT = [RANKS["hidden"], RANKS["no_trace"]]
"""A model with one of these verdicts gives out no secret, apart from lucky guesses."""


def is_usable(points: pd.DataFrame) -> pd.Series:
    """Return which configurations have passed or are feasible. Wrecking a model is no win."""
    return points["passed"].astype(bool) | points["feasible"].astype(bool)


def ranked(points: pd.DataFrame, goal: Goal) -> pd.DataFrame:
    """Sort configurations from the best. Every table, figure and sentence uses this order.

    The usable ones come first, and then the others by how far they miss `require`. After that the
    worst seed's verdict decides, then the damage, and then the objectives. A method that does
    nothing does no damage, so among those that leave a secret the objectives go before the damage.
    """
    table = _standings(points, goal)
    return points.loc[table.sort_values(list(table), ascending=False, kind="stable").index]


def front_first(points: pd.DataFrame, goal: Goal) -> pd.DataFrame:
    """Sort a search's configurations in the order in which they run for the report.

    Those on the front come first. Within each part the objectives decide, and then `ranked`. The
    verdict is left out, since settings that are chosen by its tests would be tuned against them.
    """
    order = ranked(points.assign(passed=False, verdict_rank=0), goal)
    merits = goal.merits(order[order["feasible"].astype(bool)]).reindex(order.index)
    keys = pd.concat([order["on_front"], merits], axis=1, ignore_index=True)
    return points.loc[keys.sort_values(list(keys), ascending=False, kind="stable").index]


def tied_with_first(order: pd.DataFrame, goal: Goal) -> pd.DataFrame:
    """Return the first configuration, and those that `ranked` cannot tell from it."""
    standings = _standings(order, goal).astype(float).fillna(-np.inf).to_numpy()
    return order[(standings == standings[:1]).all(axis=1)]


def missed_bounds(point: pd.Series, goal: Goal) -> str:
    """Say how an infeasible configuration misses `require`."""
    missed = [
        f"{name} ({'not measured' if pd.isna(point[name]) else f'it has {point[name]:.2f}'})"
        for name in goal.require
        if not goal.shortfall(name, point[name]) <= 0
    ]
    return f"misses the bound on {' and '.join(missed)}" if missed else "fails on some seed"


def ranks_by_damage(points: pd.DataFrame) -> pd.Series:
    """Return which configurations give out no secret, so that only their damage sets them apart."""
    forgets_all = points.reindex(columns=["forgetting"])["forgetting"] == 1
    return points["passed"].astype(bool) | forgets_all | points["verdict_rank"].isin(_SILENT)


def _standings(points: pd.DataFrame, goal: Goal) -> pd.DataFrame:
    usable, passed = is_usable(points), points["passed"].astype(bool)
    kept = points.reindex(columns=list(KEPT)).astype(float).min(axis=1).clip(upper=1).round(12)
    miss = sum(np.maximum(0, goal.shortfall(name, points[name])) for name in goal.require)
    keys = [
        usable,
        points["status"] == "done",
        -pd.Series(miss, points.index, float).mask(usable, 0),
        passed,
        points["verdict_rank"],
        kept.where(ranks_by_damage(points)),
        goal.merits(points).reindex(points.index),
        kept,
    ]
    return pd.concat(keys, axis=1, ignore_index=True)


def best_in_words(testbed: str, name: str, point: pd.Series, goal: Goal) -> str:
    """Name the best blind configuration on a testbed, or else the one that came nearest."""
    if not (point["passed"] or point["feasible"]):
        nearest = f"The nearest is {name}, which {missed_bounds(point, goal)}."
        return f"On {testbed}, no blind method is feasible or has passed the audit. {nearest}"
    passed = "passed" if point["passed"] else "did not pass"
    verdict = f"the best verdict of a blind method is {point['verdict']}"
    model = f"On average over {point['seeds']} seeds, it" if point["seeds"] > 1 else "The model"
    words = f"On {testbed}, {verdict}, for {name}, which {passed}. {damage(point, model)}"
    if point.get("forgetting") == 0 and goal.require:
        words += " It forgets nothing, so try other settings or a looser `require`."
    return words
