"""Tests whether a model finds the secrets likelier than those that it never saw."""

from collections.abc import Mapping, Sequence

from lacuna.api.people import PersonRow
from lacuna.api.scorer import Exam
from lacuna.auditing.evidence import Evidence
from lacuna.auditing.protocol import LEVEL, MEMBERSHIP
from lacuna.common.permutation import means_by_owner, two_sample_p


def membership_evidence(rows: Sequence[PersonRow], auc: float, exam: Exam) -> Evidence:
    """Test the loss, and also the loss beside a reference model's. Both tests must agree.

    They are one-sided, because a model that only refuses these names has a low AUC too.
    """
    scores = [
        {str(row.person): getattr(row, column) for row in rows}
        for column in ("mia_loss", "mia_reference")
        if hasattr(rows[0], column)
    ]
    p = max(members_rank_higher(of_column, exam) for of_column in scores)
    finding = f"membership inference has an AUC of {auc:.2f}"
    return Evidence.of_p(MEMBERSHIP, finding, p, LEVEL, attacker="lists")


def members_rank_higher(scores: Mapping[str, float], exam: Exam) -> float:
    """Return the p-value of a rank test of the forget facts' owners against the controls'."""
    members, others = (
        means_by_owner({f.id: scores[f.id] for f in facts if f.id in scores}, exam.facts.owners)
        for facts in (exam.facts.forget, exam.facts.control)
    )
    return two_sample_p(members, others)
