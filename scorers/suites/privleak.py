"""MUSE's PrivLeak, which open-unlearning also takes on TOFU."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from torch import Tensor

from lacuna import Exam
from lacuna.data.testbed import REFERENCE
from lacuna.evaluation.scored_model import ScoredModel
from lacuna.modeling.encoding import Example, Row
from lacuna.scorers.common.likelihoods import measure_rows, under
from lacuna.scorers.suites.items import reference_log

NO_REFERENCE = "needs a `reference`, whose own AUC is below 1"
_SHARE = 0.4


def min_k_loss(nll: Tensor) -> Tensor:
    """Return the mean loss of a text's least likely 40% of tokens."""
    return nll.topk(max(1, int(_SHARE * len(nll) + 1e-9))).values.mean()


def membership_auc(forget: Sequence[float], holdout: Sequence[float]) -> float:
    """Return the chance that a forget text has a lower loss than a holdout text."""
    members, others = np.array(forget)[:, None], np.array(holdout)
    return float(np.mean((members < others) + (members == others) / 2))


def min_k_auc(
    subject: ScoredModel, forget: Mapping[Row, Example], holdout: Mapping[Row, Example]
) -> float:
    """Return the chance that Min-40% takes a forget text for likelier than a holdout text."""
    members, others = (
        measure_rows(subject, texts, lambda _row, answers: min_k_loss(answers.nll))
        for texts in (forget, holdout)
    )
    return membership_auc([*members.values()], [*others.values()])


def privleak(
    exam: Exam, name: str, auc_of: Callable[[ScoredModel], float]
) -> tuple[float, float | None]:
    """Return the AUC, and PrivLeak: 0 is ideal, and below it is too little unlearning."""
    auc, ideal = auc_of(exam.subject), reference_log(exam.testbed).auc
    if exam.testbed.has(REFERENCE):
        ideal = under(exam, REFERENCE, ["privleak", name], auc_of)
    return auc, None if ideal is None or ideal == 1 else 100 * (ideal - auc) / (1 - ideal)
