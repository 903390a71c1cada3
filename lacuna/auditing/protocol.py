"""Runs a list of scorers on one model, and checks what they return."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from lacuna.api.hypothesis import LINKAGE
from lacuna.api.people import PersonRow
from lacuna.api.scorer import Exam, Score, Scorer
from lacuna.common.errors import WorkError
from lacuna.data.testbed import Testbed
from lacuna.distributed.seeding import seeded
from lacuna.plugins.plugin import Plugin
from lacuna.scorers.linkage.scorer import Linkage, LinkageAfterAttack
from orchestrator.results.records import Report


class Evaluator:
    def __init__(self, scorers: Sequence[Plugin], testbed: Testbed, field: str) -> None:
        self._scorers = {scorer.name: scorer.build() for scorer in scorers}
        self._lacks = {name: scorer.lacks(testbed, field) for name, scorer in self._scorers.items()}

    def report(
        self, exam: Exam, *, attacks: bool, starting: Callable[[str], None] = lambda _name: None
    ) -> Report:
        """Run the scorers. `starting` is given each one's name before it runs."""
        report = Report()
        for name, scorer in self._scorers.items():
            if scorer.attack and not attacks:
                continue
            starting(name)
            score = self._score(name, exam)
            declared = dict.fromkeys(scorer.columns() if exam.final else ())
            for metric, value in (declared | dict(score.values)).items():
                report.values[metric] = None if value is None else float(value)
                if value is not None and not math.isfinite(value):
                    report.values[metric], report.reasons[metric] = None, f"it came out as {value}"
            reasons = score.reasons.items()
            report.reasons |= {key: why for key, why in reasons if score.values.get(key) is None}
            same_fact = exam.testbed.same_fact
            report.people += [_checked_row(row, name, scorer, same_fact) for row in score.people]
            report.tests += [t.model_copy(update={"scorer": t.scorer or name}) for t in score.tests]
            if score.tables:
                report.tables[name] = {k: list(map(dict, v)) for k, v in score.tables.items()}
        if attacks and any(scorer.attack for scorer in self._scorers.values()):
            report.add_resurfacing()
        if not exam.final:
            return Report(values=report.values)
        report.add_verdict()
        return report

    def _score(self, name: str, exam: Exam) -> Score:
        scorer, linkage = self._scorers[name], self._scorers.get(LINKAGE)
        if need := self._lacks[name]:
            nulls = [*scorer.columns(), *(["resurfacing"] if scorer.attack else [])]
            return Score({}, reasons=dict.fromkeys(nulls, f"needs {need}"))
        with seeded(exam.seed):
            if not (scorer.attack and exam.final and isinstance(linkage, Linkage)):
                return scorer.score(exam)
            after = LinkageAfterAttack(linkage, exam)
            score = scorer.score(replace(exam, on_attacked=after.measure))
            return replace(score, tests=[*score.tests, *after.tests(name)])


def _checked_row(
    given: PersonRow | Mapping[str, Any], name: str, scorer: Scorer, same_fact: Mapping[str, str]
) -> PersonRow:
    columns = dict(given) | {"scorer": name}
    if fact := same_fact.get(str(columns.get("person"))):
        columns["same_fact"] = fact
    try:
        row = PersonRow.model_validate(columns)
    except ValidationError as error:
        [first, *_] = error.errors()
        raise WorkError(f"scorer {name}: people: {first['loc'][0]}: {first['msg']}") from None
    if scorer.attack and row.split == "control" and row.leaked is not None:
        row.attack = row.attack or name
    if scorer.attack and row.forgotten is not None:
        if row.person is None or row.leaked is None:
            raise WorkError(f"scorer {name}: people: an attack's row needs `person` and `leaked`")
        row.attack, row.split = row.attack or name, row.split or "forget"
    return row
