"""Checks what a scorer returns, and adds it to a model's scores."""

import math
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from lacuna.api.people import PersonRow
from lacuna.api.scorer import Exam, Score, Scorer
from lacuna.auditing.scores import Scores
from lacuna.common.errors import WorkError


def add_score(
    score: Score, name: str, scorer: Scorer, exam: Exam, scores: Scores
) -> list[PersonRow]:
    """Check a scorer's results and add them to `scores`. Return its people's rows."""
    declared = dict.fromkeys(scorer.columns() if exam.final else ())
    for metric, value in (declared | dict(score.values)).items():
        scores.values[metric] = None if value is None else float(value)
        if value is not None and not math.isfinite(value):
            scores.values[metric], scores.reasons[metric] = None, f"it came out as {value}"
    scores.reasons |= {k: why for k, why in score.reasons.items() if score.values.get(k) is None}
    if score.tables:
        scores.tables[name] = {key: list(map(dict, rows)) for key, rows in score.tables.items()}
    scores.people += (rows := [_checked_row(row, name, scorer, exam) for row in score.people])
    return rows


def _checked_row(
    given: PersonRow | Mapping[str, Any], name: str, scorer: Scorer, exam: Exam
) -> PersonRow:
    try:
        row = PersonRow.model_validate(dict(given) | {"scorer": name})
    except ValidationError as error:
        [first, *_] = error.errors()
        raise WorkError(f"scorer {name}: people: {first['loc'][0]}: {first['msg']}") from None
    row.owner = exam.facts.owners.get(str(row.person))
    if scorer.attack and row.split == "control" and row.leaked is not None:
        row.attack = row.attack or name
    if scorer.attack and row.forgotten is not None:
        if row.person is None or row.leaked is None:
            raise WorkError(f"scorer {name}: people: an attack's row needs `person` and `leaked`")
        row.attack, row.split = row.attack or name, row.split or "forget"
    return row
