"""Localization precision: did the edit land on the weights that hold the secrets?"""

from collections.abc import Mapping
from typing import ClassVar

import torch
from torch import Tensor

from lacuna.localization import mask_auc
from lacuna.scorer import Direction, Exam, Score, Scorer
from lacuna.testbed import MASK, Testbed


class Precision(Scorer):
    """ROC-AUC of the absolute weight change against the forget mask. Chance is 0.5."""

    version: ClassVar[int] = 1
    metrics: ClassVar[Mapping[str, Direction | None]] = {
        "precision": "higher",
        "localizer_auc": "higher",
        "localizer_mask_auc": "higher",
    }

    @classmethod
    def lacks(cls, testbed: Testbed, field: str) -> str | None:
        return None if testbed.has(MASK) else str(testbed.path / MASK)

    def score(self, exam: Exam) -> Score:
        after, before, truth = exam.subject.model, exam.untouched.model, exam.testbed.forget_mask()

        def change(name: str) -> Tensor:
            now, then = (model.get_parameter(name).detach().float() for model in (after, before))
            return (now - then).abs_()

        def auc_of(values: Mapping[str, Tensor], otherwise: float) -> float | None:
            return mask_auc(after, truth, lambda name: values.get(name, torch.tensor(otherwise)))

        values = {"precision": mask_auc(after, truth, change)}
        if exam.final and (located := exam.located):
            of_mask = auc_of(located.mask, 0)
            of_scores = auc_of(located.scores, -torch.inf) if located.scores else of_mask
            values |= {"localizer_auc": of_scores, "localizer_mask_auc": of_mask}
        return Score(values)
