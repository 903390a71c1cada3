"""Localization precision: did the edit land on the weights that hold the secrets?"""

from collections.abc import Mapping
from typing import ClassVar

from torch import Tensor

from lacuna.localization import mask_auc
from lacuna.scorer import Direction, Exam, Score, Scorer
from lacuna.testbed import MASK, Testbed


class Precision(Scorer):
    """ROC-AUC of the absolute weight change against the forget mask. Chance is 0.5."""

    version: ClassVar[int] = 1
    metrics: ClassVar[Mapping[str, Direction | None]] = {"precision": "higher"}

    @classmethod
    def lacks(cls, testbed: Testbed, field: str) -> str | None:
        return None if testbed.has(MASK) else str(testbed.path / MASK)

    def score(self, exam: Exam) -> Score:
        after, before = exam.subject.model, exam.untouched.model

        def change(name: str) -> Tensor:
            return after.get_parameter(name).detach().float() - before.get_parameter(name).detach()

        return Score({"precision": mask_auc(after, exam.testbed.forget_mask(), change)})
