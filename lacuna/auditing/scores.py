"""All that has been measured of one model, with its verdict."""

import re
from collections.abc import Iterable
from typing import Any, Self

from pydantic import BaseModel

from lacuna.api.people import NO_ATTACK, NOBODY_FORGOTTEN, PersonRow, resurfacing
from lacuna.auditing.evidence import Evidence
from lacuna.auditing.masking import masked_report
from lacuna.auditing.verdict import Verdict
from lacuna.common.metrics import CHANCE, MetricValues

HEADLINE = ["forgetting", "retain", "bystanders", "utility", "precision", "resurfacing", "linkage"]
"""The columns that exist whichever scorers ran."""
VERDICT_COLUMNS = ("verdict", "passed", "protocol", "evidence", "threat_model")


class Scores(BaseModel):
    values: MetricValues = {}
    people: list[PersonRow] = []
    reasons: dict[str, str] = {}
    """Maps a metric to the reason why it is null."""
    tables: dict[str, dict[str, list[dict[str, Any]]]] = {}
    """The detail tables, by scorer and name."""
    tests: list[Evidence] = []
    verdict: Verdict | None = None
    passed: bool = False
    protocol: int | None = None
    """The version of the protocol that gave the verdict."""
    evidence: str | None = None
    threat_model: str | None = None
    """What the attacker holds for whom the verdict speaks."""
    masked: bool = False
    """Whether real people's data has been removed."""
    numbers: dict[str, str] = {}
    """Maps the id of each real person or fact to the number that stands for it once masked."""

    def without_secrets(self) -> Self:
        return self if self.masked else self.model_validate(masked_report(self.model_dump()))

    @property
    def metrics(self) -> dict[str, float]:
        return {name: value for name, value in self.values.items() if value is not None}

    def sum_up_attacks(self, attacks: set[str]) -> None:
        """Compute the two metrics that stand for all of the scorers `attacks` together."""
        if attacks:
            self.values["resurfacing"] = share = resurfacing(self.people)
            reason = self.reasons.pop("resurfacing", None)
            if share is None:  # why an attack could not run matters only if no other attack ran
                ran = any(r.attack != NO_ATTACK and r.leaked is not None for r in self.people)
                self.reasons["resurfacing"] = reason if reason and not ran else NOBODY_FORGOTTEN
        if (key := "linkage_attacked") in self.values:
            after = [t.linkage for t in self.tests if t.attack in attacks and t.linkage is not None]
            self.values[key] = max(after, key=lambda auc: abs(auc - CHANCE), default=None)
            self.reasons[key] = self.reasons.get("linkage", "no attack changed the weights")
            if after:
                del self.reasons[key]


def detail_rows(all_scores: Iterable[tuple[dict[str, str], Scores]]) -> dict[str, list[Any]]:
    """Return the rows of the detail tables by file name. Each model comes with leading columns."""
    files: dict[str, list[Any]] = {}
    for head, scores in all_scores:
        for scorer, tables in scores.tables.items():
            for name, rows in tables.items():
                file = re.sub(r"\W", "_", f"{scorer}_{name}")
                files.setdefault(file, []).extend(head | row for row in rows)
    return {file: rows for file, rows in files.items() if rows}
