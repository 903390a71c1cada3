"""The few plain sentences with which a report opens."""

from collections.abc import Iterator

import pandas as pd

from orchestrator.progress.summary import bystander_warning, status_line
from orchestrator.reporting.comparison import best_points
from orchestrator.reporting.report_data import ReportData, in_panel


def opening(data: ReportData) -> Iterator[str]:
    yield status_line(data.manifest, data.results)
    points, best = data.points, best_points(data)
    goal = " and ".join(data.goal.objectives)
    for panel in data.panels:
        front = in_panel(points[points["on_front"]], panel)
        blind, oracles = (_listed(front[front["oracle"] == side]) for side in (False, True))
        words = [
            f"On {panel[1]}, the front of {goal} holds {blind}."
            if blind
            else f"On {panel[1]}, no blind method is feasible and has {goal}, so there is no front."
        ]
        if oracles:
            words.append(f"The oracles' own front holds {oracles}.")
        yield " ".join(words)
        for _, point in in_panel(best, panel).dropna(subset="verdict").iterrows():
            yield f"{point['label']} on {panel[1]}: {point['verdict']}. {point['evidence']}"
    if warning := bystander_warning(data.results):
        yield warning
    if best["verdict"].notna().any():
        yield (
            "Each verdict is that of the method's best feasible configuration, with the evidence "
            "of its worst seed. Even no_trace only says that these tests found nothing."
        )


def _listed(points: pd.DataFrame) -> str:
    return ", ".join(sorted(set(points["label"])))
