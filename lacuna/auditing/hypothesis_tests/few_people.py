"""Keeps the audit of a few people from clearing a model that may only hide their secrets.

The tests find one person's secrets in the untouched model, but often miss them after an unlearning
method. docs/experiments/calibration.md has the counts.
"""

from lacuna.api.scorer import Exam
from lacuna.auditing.evidence import Evidence
from lacuna.data.facts import FactSet
from lacuna.evaluation.identifiers import FEW


def are_too_few(facts: FactSet) -> bool:
    return len({fact.owner for fact in facts.forget}) < FEW


def too_few_people(exam: Exam) -> Evidence | None:
    """Say so if finding nothing is no evidence. A model that `retrain` made hides nothing."""
    if exam.retrained or not are_too_few(exam.facts):
        return None
    finding = f"with fewer than {FEW} people or unrelated facts, they often miss hidden secrets"
    advice = f"unlearn and audit {FEW} or more together"
    if exam.testbed.is_deletion:
        advice += ", or let `lacuna forget --base` retrain the model"
    return Evidence(test="power", finding=finding, reason="no_power", advice=advice)
