"""Running a list of scorers on one model."""

import math
from collections.abc import Sequence

from lacuna.api.scorer import Exam, Score
from lacuna.data.testbed import Testbed
from orchestrator.config.plugins import Plugin
from orchestrator.results.records import Report
from orchestrator.trial.resurfacing import add_resurfacing
from orchestrator.trial.seeding import seeded


class Evaluator:
    def __init__(self, scorers: Sequence[Plugin], testbed: Testbed, field: str) -> None:
        self._scorers = {each.name: each.build() for each in scorers}
        self._lacks = {name: each.lacks(testbed, field) for name, each in self._scorers.items()}

    def report(self, exam: Exam, *, attacks: bool) -> Report:
        report = Report()
        for name, scorer in self._scorers.items():
            if scorer.attack and not attacks:
                continue
            if need := self._lacks[name]:
                nulls = [*scorer.columns(), *["resurfacing"] * scorer.attack]
                score = Score({}, reasons=dict.fromkeys(nulls, f"needs {need}"))
            else:
                with seeded(exam.seed):
                    score = scorer.score(exam)
            declared = dict.fromkeys(scorer.columns() if exam.final else ())
            for metric, value in (declared | dict(score.values)).items():
                report.values[metric] = None if value is None else float(value)
                if value is not None and not math.isfinite(value):
                    report.values[metric], report.reasons[metric] = None, f"it came out as {value}"
            report.reasons |= {
                k: v for k, v in score.reasons.items() if score.values.get(k) is None
            }
            report.people += [{**row, "scorer": name} for row in score.people]
            if score.tables:
                report.tables[name] = {k: list(map(dict, v)) for k, v in score.tables.items()}
        if attacks and any(scorer.attack for scorer in self._scorers.values()):
            add_resurfacing(report)
        return report if exam.final else Report(values=report.values)
