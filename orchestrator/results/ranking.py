"""Orders configurations from the best, and says in words which one that is."""

import pandas as pd

from lacuna.auditing.verdict import damage
from orchestrator.results.pareto import Goal


def ranked(points: pd.DataFrame, goal: Goal) -> pd.DataFrame:
    """Sort points from the best, by the first objective and then by the next."""
    order = goal.merits(points).sort_values(goal.objectives, ascending=False, kind="stable")
    return points.loc[order.index]


def nearest_to_goal(points: pd.DataFrame, goal: Goal) -> pd.DataFrame:
    """Rank the feasible points, and after them the others by how far they miss `require`."""
    points = ranked(points, goal)
    misses = sum(goal.shortfall(name, points[name]).clip(lower=0) for name in goal.require)
    keys = pd.DataFrame({"infeasible": ~points["feasible"].astype(bool), "miss": misses})
    return points.loc[keys.sort_values(["infeasible", "miss"], kind="stable").index]


def by_verdict(points: pd.DataFrame, goal: Goal) -> pd.DataFrame:
    """Rank the points that passed or are feasible by their worst seed's verdict.

    The objectives break ties. The other points are left out, since wrecking a model is no win.
    """
    order = ranked(points, goal).index
    points = points.loc[order.append(points.index.difference(order))]
    points = points[points["passed"].astype(bool) | points["feasible"].astype(bool)]
    return points.sort_values(["passed", "verdict_rank"], ascending=False, kind="stable")


def best_in_words(testbed: str, name: str, point: pd.Series) -> str:
    passed = "passed" if point["passed"] else "did not pass"
    verdict = f"the best verdict of a blind method is {point['verdict']}"
    return f"On {testbed}, {verdict}, for {name}, which {passed}. {damage(point)}"
