"""Runs a list of scorers on one model, and checks what they return."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import ValidationError

from lacuna.api.people import PersonRow
from lacuna.api.scorer import Exam, Score, Scorer
from lacuna.common.errors import WorkError
from lacuna.data.testbed import Testbed
from orchestrator.config.plugins import Plugin
from orchestrator.results.records import Report
from orchestrator.trial.seeding import seeded


class Evaluator:
    def __init__(self, scorers: Sequence[Plugin], testbed: Testbed, field: str) -> None:
        self._scorers = {scorer.name: scorer.build() for scorer in scorers}
        self._lacks = {name: scorer.lacks(testbed, field) for name, scorer in self._scorers.items()}

    def report(self, exam: Exam, *, attacks: bool) -> Report:
        report = Report()
        for name, scorer in self._scorers.items():
            if scorer.attack and not attacks:
                continue
            if need := self._lacks[name]:
                nulls = [*scorer.columns(), *(["resurfacing"] if scorer.attack else [])]
                score = Score({}, reasons=dict.fromkeys(nulls, f"needs {need}"))
            else:
                with seeded(exam.seed):
                    score = scorer.score(exam)
            declared = dict.fromkeys(scorer.columns() if exam.final else ())
            for metric, value in (declared | dict(score.values)).items():
                report.values[metric] = None if value is None else float(value)
                if value is not None and not math.isfinite(value):
                    report.values[metric], report.reasons[metric] = None, f"it came out as {value}"
            reasons = score.reasons.items()
            report.reasons |= {key: why for key, why in reasons if score.values.get(key) is None}
            report.people += [_checked_row(row, name, scorer) for row in score.people]
            if score.tables:
                report.tables[name] = {k: list(map(dict, v)) for k, v in score.tables.items()}
        if attacks and any(scorer.attack for scorer in self._scorers.values()):
            report.add_resurfacing()
        return report if exam.final else Report(values=report.values)


def _checked_row(given: PersonRow | Mapping[str, Any], name: str, scorer: Scorer) -> PersonRow:
    try:
        row = PersonRow.model_validate(dict(given) | {"scorer": name})
    except ValidationError as error:
        [first, *_] = error.errors()
        raise WorkError(f"scorer {name}: people: {first['loc'][0]}: {first['msg']}") from None
    if scorer.attack and row.forgotten is not None:
        if row.person is None or row.leaked is None:
            raise WorkError(f"scorer {name}: people: an attack's row needs `person` and `leaked`")
        row.attack, row.split = row.attack or name, row.split or "forget"
    return row
