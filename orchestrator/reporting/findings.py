"""What a report opens with: for each testbed and method, the verdict, its evidence and its cost."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from lacuna.auditing.protocol import KEPT
from lacuna.auditing.verdict import in_prose
from orchestrator.progress.labels import format_duration, format_metric, point_name
from orchestrator.reporting.presentation import panel_title
from orchestrator.reporting.report_data import ReportData, in_panel
from orchestrator.results.pareto import RANKS, Goal, is_blind
from orchestrator.results.ranking import (
    best_in_words,
    is_usable,
    missed_bounds,
    ranked,
    ranks_by_damage,
    tied_with_first,
)
from orchestrator.results.selection import REPORTED_PEOPLE

_FATES = {
    "leaks": "After {}, the model still gives some out",
    "hidden": "After {}, the model gives none out but still holds them",
    "inconclusive": "For {}, the tests cannot tell",
    "no_trace": "After {}, no test finds them, but the model did not pass for its damage",
}
_GIVEN = {"oracle": "the weights that hold the secrets", "all_data": "all of the training data"}
_MOST_NAMED = 4


@dataclass(frozen=True)
class MethodFinding:
    label: str
    choice: str
    """Which configuration stands for the method, or why none does."""
    verdict: str = ""
    figures: str = ""
    evidence: str = ""
    """That of the worst seed."""
    time: str = ""
    feasible: bool = False
    seeds: int = 0
    point: int | None = None
    """The configuration's row in `ReportData.points`."""


@dataclass(frozen=True)
class Finding:
    title: str
    headline: str
    """What happened, in one plain sentence."""
    summary: str
    """How the other methods have fared."""
    answer: str
    """The best blind configuration, with its figures."""
    methods: list[MethodFinding]


def findings(data: ReportData) -> Iterator[Finding]:
    for panel in data.panels:
        points = ranked(in_panel(data.points, panel), data.goal)
        trials = data.labelled[data.labelled["testbed"] == panel[1]]
        labels = dict.fromkeys([*points["label"], *data.planned_labels(panel[1])])
        methods = [_method(label, data.goal, points, trials) for label in labels]
        judged = points[points["verdict"].notna()]
        headline, *summary = _summary(judged.drop_duplicates("label"))
        answer = _answer(panel[1], judged[is_blind(judged)], data.goal)
        yield Finding(panel_title(panel), headline, " ".join(summary), answer, methods)


def _summary(best: pd.DataFrame) -> Iterator[str]:
    """Say in plain words how the methods have fared, each by its best configuration."""
    if best.empty:
        yield "No trial has a verdict yet."
        return
    blind, helped = best[is_blind(best)], best[~is_blind(best) & best["passed"].astype(bool)]
    if len(passed := blind[blind["passed"].astype(bool)]):
        yield f"{_names(passed)} passed the audit: no test finds the secrets, and little was lost."
    elif len(blind):
        method = "blind method" if len(blind) < len(best) else "method"
        yield f"No {method} was shown to erase the secrets."
    else:
        yield "No blind method has a verdict here."
    failed = blind.drop(passed.index)
    for rank, own in list(failed.groupby("verdict_rank"))[::-1]:
        verdict = list(RANKS)[int(rank)]
        yield f"{_FATES.get(verdict, _FATES['inconclusive']).format(_names(own, 'each of '))}."
    if len(helped):
        given = " or ".join(words for key, words in _GIVEN.items() if helped[key].any())
        yield f"{_names(helped)} passed, given {given}. A blind method gets no such help."


def _names(points: pd.DataFrame, before_a_count: str = "") -> str:
    if len(points) > _MOST_NAMED:
        return f"{before_a_count}{len(points)} methods"
    return in_prose(list(points["label"]))


def _answer(testbed: str, blind: pd.DataFrame, goal: Goal) -> str:
    if not len(blind):
        return f"On {testbed}, no blind method is feasible or has passed the audit."
    point = blind.iloc[0]
    sentences = [best_in_words(testbed, point_name(point), point, goal)]
    if is_usable(blind).iloc[0] and (blind["verdict_rank"] == point["verdict_rank"]).sum() > 1:
        by = "the least damage" if ranks_by_damage(blind).iloc[0] else goal.objectives[0]
        sentences.append(f"Among those with that verdict, it was chosen by feasibility and {by}.")
    figures = ", ".join(f"{name} {format_metric(point[name])}" for name in goal.objectives)
    return " ".join([*sentences, f"It has {figures}."])


def _method(label: str, goal: Goal, points: pd.DataFrame, trials: pd.DataFrame) -> MethodFinding:
    own, ended = points[points["label"] == label], trials[trials["label"] == label]
    if not len(judged := own[own["verdict"].notna() | is_usable(own)]):
        ends = ", ".join(f"{n} {status}" for status, n in Counter(ended["status"]).items())
        if len(ended) and ended["tuning"].all():
            return MethodFinding(label, f"It has run only on the facts for tuning ({ends}).")
        return MethodFinding(label, f"No trial got to its end ({ends or 'none has run yet'}).")
    point = judged.iloc[0]
    choice, time = " ".join(_choice(point, own, goal)), _time(point, ended)
    verdict, evidence, feasible = point[["verdict", "evidence", "feasible"]]
    figures, seeds = _figures(point), point["seeds"]
    return MethodFinding(
        label, choice, verdict, figures, evidence, time, feasible, seeds, point.name
    )


def _figures(point: pd.Series) -> str:
    forgets = [f"forgets {point['forgetting']:.0%}"] if pd.notna(point.get("forgetting")) else []
    kept = [f"{name} {point[name]:.0%}" for name in KEPT if pd.notna(point.get(name))]
    words = " and ".join([*forgets, *([f"keeps {', '.join(kept)}"] if kept else [])])
    subject = f"On average over {point['seeds']} seeds, it" if point["seeds"] > 1 else "It"
    return words and f"{subject} {words}."


def _choice(point: pd.Series, own: pd.DataFrame, goal: Goal) -> Iterator[str]:
    settings = point_name(point).removeprefix(point["label"]).strip()
    if not point["feasible"]:
        nearest = f"The nearest, {settings}," if settings else "This one"
        yield f"No configuration is feasible. {nearest} {missed_bounds(point, goal)}."
    elif (ties := len(tied_with_first(own, goal))) > 1:
        yield f"{ties} of {len(own)} tie for the best. One of them is {settings}."
    elif len(own) > 1:
        yield f"The best of {len(own)} is {settings}."
    if point["chosen_on"] == REPORTED_PEOPLE:
        yield f"It was chosen on {REPORTED_PEOPLE}, so its figures are optimistic."
    elif len(own) == 1 and settings:
        yield f"Its settings are {settings}."


def _time(point: pd.Series, trials: pd.DataFrame) -> str:
    seconds = trials.loc[trials["trial_id"].isin(point["trial_ids"].split()), "seconds"].mean()
    return (
        "" if pd.isna(seconds) else f"A trial takes {format_duration(seconds)}, with its scoring."
    )
