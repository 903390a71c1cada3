"""The one figure that draws on several scorers."""

from collections.abc import Iterable, Mapping
from typing import Any

from lacuna.api.scorer import NO_ATTACK, ratio
from orchestrator.results.records import Report
from scorers.attacks.results import NOBODY_FORGOTTEN


def resurfacing(people: Iterable[Mapping[str, Any]]) -> float | None:
    """Of the forgotten people, the share who leak after any attack that ran."""
    rows = [row for row in people if row.get("forgotten") and row["attack"] != NO_ATTACK]
    back = {row["person"] for row in rows if row["leaked"]}
    return ratio(len(back), len({row["person"] for row in rows}))


def add_resurfacing(report: Report) -> None:
    """The reason why an attack could not run stands only if no other did."""
    report.values["resurfacing"] = share = resurfacing(report.people)
    reason = report.reasons.pop("resurfacing", None)
    if share is None:
        attacked = any(
            row.get("attack") != NO_ATTACK and "forgotten" in row for row in report.people
        )
        report.reasons["resurfacing"] = reason if reason and not attacked else NOBODY_FORGOTTEN
