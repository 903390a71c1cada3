"""Localization precision: did the edit land on the weights that hold the secrets?"""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from lacuna.masks import block_matrices
from lacuna.scorer import Direction, Exam, Score, Scorer
from scorers.auc import streamed_auc


class Precision(Scorer):
    """ROC-AUC of the absolute weight change against the forget mask. Chance is 0.5."""

    version: ClassVar[int] = 1
    metrics: ClassVar[Mapping[str, Direction | None]] = {"precision": "higher"}
    needs_mask: ClassVar[bool] = True

    def score(self, exam: Exam) -> Score:
        if not exam.testbed.has_mask:
            return Score({"precision": None})
        return Score({"precision": streamed_auc(lambda: _changes(exam))})


def _changes(exam: Exam) -> Iterator[tuple[Any, Any]]:
    """LACUNA's scored tensors: those with both labels, except norms, embeddings and the head."""
    model = exam.subject.model
    scored = {id(weight) for weight in block_matrices(model).values()}
    for name, inside in exam.testbed.forget_mask():
        after = model.get_parameter(name)  # raises on a name that the model lacks
        if id(after) in scored and inside.any() and not inside.all():
            before = exam.untouched.model.get_parameter(name)
            change = (after.detach().float() - before.detach().float()).abs_()
            yield change.cpu().numpy(), inside.numpy()
