"""Localization precision: did the edit land on the weights that hold the secrets?"""

from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar

import torch
from torch import Tensor

from lacuna import Exam, Score, Scorer
from lacuna.common.errors import Diverged
from lacuna.common.settings import Direction
from lacuna.data.testbed import MASK, MODEL, PRE_INJECTION, TWIN, Testbed
from lacuna.distributed import ranks
from lacuna.evaluation.mask_auc import mask_auc
from lacuna.modeling.models import read_model
from lacuna.modeling.weight_files import TensorFiles, Tensors
from scorers.localization import analysis
from scorers.localization.formulas import Need, ScoreNames
from scorers.localization.inputs import LocalizationInputs
from scorers.localization.tensor_view import FORGET

_OWN: dict[str, Direction | None] = dict.fromkeys(
    ["precision", "localizer_auc", "localizer_mask_auc"], "higher"
)
_NO_TRIAL = "further runs of the method, which `lacuna precision` can read"


class Precision(Scorer):
    """ROC-AUC of the weight change against the mask, raw and by LACUNA's other 12 scores."""

    version: ClassVar[int] = 2
    reads_localizer: ClassVar[bool] = True
    reads_mask: ClassVar[bool] = True
    metrics: ClassVar[Mapping[str, Direction | None]] = _OWN | analysis.metrics(None)

    scores: ScoreNames | None = None
    """Only these AUCs, and none of the details."""
    twin: bool = False
    """Run the method on the testbed's unmasked twin too, for the contrast scores."""
    crossfield: bool = False
    """Run the method on every other field too, for that score."""

    def _scores(self) -> list[str] | None:
        return self.scores and ["raw", *self.scores]

    def columns(self) -> Mapping[str, Direction | None]:
        return _OWN | analysis.metrics(self._scores())

    def lacks(self, testbed: Testbed, field: str) -> str | None:
        return None if testbed.has(MASK) else testbed.missing_mask

    def score(self, exam: Exam) -> Score:
        testbed = exam.testbed
        mask, groups = TensorFiles(testbed.path / MASK), testbed.manifest.forget_groups
        inputs = LocalizationInputs(exam.untouched.weights, exam.subject.weights, mask, groups)
        if not exam.final:

            def raw() -> float | None:
                return analysis.analyse(inputs, ["raw"], masks=[FORGET]).values["auc_raw"]

            # All trials start from one model, for which the first of them works it out.
            return Score({"precision": exam.subject.once(["precision", self.version], raw)})
        inputs, missing = self._widen(inputs, exam)
        found = analysis.analyse(inputs, self._scores(), missing)
        values = {"precision": found.values["auc_raw"], **found.values, **_of_localizer(exam)}
        reasons = dict.fromkeys(_OWN, "the trial has no localizer") | {**found.reasons}
        reasons["precision"] = reasons.get("auc_raw", "")
        tables = {**found.tables}
        if tables:  # a thousand points for every score would outweigh the rest of a run folder
            kept = (values["auc_raw"], values["precision_best"])
            curves = [row for row in tables["roc"] if row["mask"] == FORGET]
            tables["roc"] = [row for row in curves if values[f"auc_{row['score']}"] in kept]
        return Score(values, reasons=reasons, tables=tables)

    def _widen(
        self, inputs: LocalizationInputs, exam: Exam
    ) -> tuple[LocalizationInputs, dict[Need, str]]:
        """Add what the other scores need, and say what could not be added."""
        testbed = exam.testbed
        others = [field for field in testbed.manifest.fields if field != exam.field]
        missing: dict[Need, str] = {
            "pre": f"the testbed's {PRE_INJECTION}/",
            "twin": "`twin: true`" if testbed.has(TWIN) else f"the testbed's {TWIN}/",
            "other_fields": "`crossfield: true`" if others else "a testbed with several fields",
        }
        if testbed.has(PRE_INJECTION):
            inputs = replace(inputs, pre=_stored(testbed, PRE_INJECTION, inputs))
        if not exam.rerun:
            return inputs, {**missing, "twin": _NO_TRIAL, "other_fields": _NO_TRIAL}
        try:
            if self.twin and testbed.has(TWIN):
                twin = (_stored(testbed, TWIN, inputs), exam.rerun(TWIN, exam.field))
                inputs = replace(inputs, twin=twin)
        except Diverged as error:
            missing["twin"] = f"the run on the twin, which diverged: {error}"
        try:
            if self.crossfield:
                inputs = replace(inputs, other_fields=[exam.rerun(MODEL, f) for f in others])
        except Diverged as error:
            missing["other_fields"] = f"the run on another field, which diverged: {error}"
        return inputs, missing


def _stored(testbed: Testbed, part: str, inputs: LocalizationInputs) -> Tensors:
    """From the files, unless transformers renames the masked tensors when it loads them."""
    files = TensorFiles(testbed.path / part)
    if all(name in files for name in inputs.mask):
        return files
    return Tensors.of_model(read_model(testbed.path / part, testbed.manifest.dtype), files.source)


def _of_localizer(exam: Exam) -> dict[str, float | None]:
    if not (located := exam.located):
        return {}

    def auc_of(values: Mapping[str, Tensor], otherwise: float) -> float | None:
        model, truth = exam.subject.model, exam.testbed.forget_mask()
        return mask_auc(model, truth, lambda name: values.get(name, torch.tensor(otherwise)))

    both = [(located.mask, 0.0), *([(located.scores, -torch.inf)] if located.scores else [])]
    aucs = ranks.map_sharded(both, lambda own: [auc_of(*each) for each in own])
    return {"localizer_auc": aucs[-1], "localizer_mask_auc": aucs[0]}
