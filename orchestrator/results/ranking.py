"""Orders configurations from the best, and says in words which one that is."""

import pandas as pd

from lacuna.auditing.protocol import KEPT
from lacuna.auditing.verdict import damage
from orchestrator.results.pareto import Goal


def is_usable(points: pd.DataFrame) -> pd.Series:
    """Return which configurations have passed or are feasible. Wrecking a model is no win."""
    return points["passed"].astype(bool) | points["feasible"].astype(bool)


def ranked(points: pd.DataFrame, goal: Goal) -> pd.DataFrame:
    """Sort configurations from the best. Every table, figure and sentence uses this order.

    The usable ones come first, and then the others by how far they miss `require`. After that the
    worst seed's verdict decides, then the damage, and then the objectives. A method that does
    nothing does no damage, so among those that leave a secret the objectives go before the damage.
    """
    usable, passed = is_usable(points), points["passed"].astype(bool)
    figures = points.reindex(columns=["forgetting", *KEPT]).astype(float)
    kept = figures[list(KEPT)].min(axis=1).clip(upper=1).round(12)
    miss = sum(goal.shortfall(name, points[name]).clip(lower=0) for name in goal.require)
    keys = [
        usable,
        points["status"] == "done",
        -pd.Series(miss, points.index, float).mask(usable, 0),
        passed,
        points["verdict_rank"],
        kept.where(passed | (figures["forgetting"] == 1)),
        goal.merits(points).reindex(points.index),
        kept,
    ]
    table = pd.concat(keys, axis=1, ignore_index=True)
    return points.loc[table.sort_values(list(table), ascending=False, kind="stable").index]


def best_in_words(testbed: str, name: str, point: pd.Series) -> str:
    passed = "passed" if point["passed"] else "did not pass"
    verdict = f"the best verdict of a blind method is {point['verdict']}"
    return f"On {testbed}, {verdict}, for {name}, which {passed}. {damage(point)}"
