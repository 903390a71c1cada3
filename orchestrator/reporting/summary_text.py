"""The few plain sentences with which a report opens."""

from collections.abc import Iterator

import pandas as pd

from orchestrator.progress.summary import status_line
from orchestrator.reporting.comparison import best_points
from orchestrator.reporting.report_data import ReportData, in_panel

_HIDDEN = 0.5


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
        yield " ".join([*words, *_verdicts(in_panel(best, panel))])
    if "resurfacing" in points:
        yield (
            "Resurfacing is given for each method's best feasible configuration. It is a lower "
            "bound: a secret that these attacks did not bring back may still be there."
        )
    else:
        yield "No attack ran, so this report cannot tell erasing from hiding."


def _listed(points: pd.DataFrame) -> str:
    return ", ".join(sorted(set(points["label"])))


def _verdicts(best: pd.DataFrame) -> Iterator[str]:
    if "resurfacing" not in best:
        return
    share = best["resurfacing"]
    for lead, matches in (
        ("These only hid the secrets, since half or more came back under attack", share >= _HIDDEN),
        ("These hid some of them, which came back", share.between(0, _HIDDEN, "neither")),
        ("Nobody came back after", share == 0),
    ):
        if matches.any():
            yield f"{lead}: {'; '.join(_evidence(point) for _, point in best[matches].iterrows())}."


def _evidence(point: pd.Series) -> str:
    count = point.get("resurfacing_n")
    of = "" if pd.isna(count) else f" of {count:.3g} forgotten people"
    return f"{point['label']} ({point['resurfacing']:.0%}{of})"
