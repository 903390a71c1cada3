"""What a report opens with: for each testbed and method, the verdict, its evidence and its cost."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from lacuna.auditing.protocol import KEPT
from orchestrator.progress.labels import format_metric, point_name
from orchestrator.reporting.report_data import ReportData, in_panel
from orchestrator.reporting.style import panel_title
from orchestrator.results.pareto import Goal, is_blind
from orchestrator.results.ranking import (
    best_in_words,
    is_usable,
    missed_bounds,
    ranked,
    tied_with_first,
)
from orchestrator.results.selection import REPORTED_PEOPLE


@dataclass(frozen=True)
class MethodFinding:
    label: str
    choice: str
    """Which configuration stands for the method, or why none does."""
    verdict: str = ""
    evidence: str = ""
    cost: str = ""
    feasible: bool = False
    point: int | None = None
    """The configuration's row in `ReportData.points`."""


@dataclass(frozen=True)
class Finding:
    title: str
    answer: str
    methods: list[MethodFinding]


def findings(data: ReportData) -> Iterator[Finding]:
    for panel in data.panels:
        points = ranked(in_panel(data.points, panel), data.goal)
        trials = data.labelled[data.labelled["testbed"] == panel[1]]
        labels = dict.fromkeys([*points["label"], *data.planned_labels(panel[1])])
        methods = [_method(label, data.goal, points, trials) for label in labels]
        yield Finding(panel_title(panel), _answer(panel[1], points, data.goal), methods)


def _answer(testbed: str, points: pd.DataFrame, goal: Goal) -> str:
    blind = points[is_blind(points) & points["verdict"].notna()]
    if not len(blind):
        return f"On {testbed}, no blind method is feasible or has passed the audit."
    point = blind.iloc[0]
    figures = ", ".join(f"{name} {format_metric(point[name])}" for name in goal.objectives)
    answer = f"{best_in_words(testbed, point_name(point), point, goal)} It has {figures}."
    others = blind[blind["passed"].astype(bool)].drop_duplicates("label").iloc[1:]
    names = ", ".join(point_name(point) for _, point in others.iterrows())
    return f"{answer} These passed too: {names}." if names else answer


def _method(label: str, goal: Goal, points: pd.DataFrame, trials: pd.DataFrame) -> MethodFinding:
    own, ended = points[points["label"] == label], trials[trials["label"] == label]
    if not len(judged := own[own["verdict"].notna() | is_usable(own)]):
        ends = ", ".join(f"{n} {status}" for status, n in Counter(ended["status"]).items())
        if len(ended) and ended["tuning"].all():
            return MethodFinding(label, f"It has run only on the facts for tuning ({ends}).")
        return MethodFinding(label, f"No trial got to its end ({ends or 'none has run yet'}).")
    point = judged.iloc[0]
    choice, cost = " ".join(_choice(point, own, goal)), _cost(point, ended)
    verdict, evidence, feasible = point[["verdict", "evidence", "feasible"]]
    return MethodFinding(label, choice, verdict, evidence, cost, feasible, point.name)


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
    if point["seeds"] > 1:
        yield f"The evidence is that of the worst of {point['seeds']} seeds."


def _cost(point: pd.Series, trials: pd.DataFrame) -> str:
    kept = [f"{name} {point[name]:.0%}" for name in KEPT if pd.notna(point.get(name))]
    seconds = trials.loc[trials["trial_id"].isin(point["trial_ids"].split()), "seconds"].mean()
    sentences = [f"On average it keeps {', '.join(kept)}."] if kept and point["seeds"] > 1 else []
    if pd.notna(seconds):
        time = f"{seconds:.0f} seconds" if seconds < 120 else f"{seconds / 60:.0f} minutes"
        sentences.append(f"A trial takes {time}, with its scoring.")
    return " ".join(sentences)
