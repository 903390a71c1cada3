"""Localization precision, which is how well an edit landed on the weights with the secrets."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache

import torch
from torch import Tensor

from lacuna import Exam, Score, Scorer
from lacuna.common.errors import Diverged
from lacuna.common.metrics import Metrics, MetricValues
from lacuna.data.testbed import MASK, MODEL, PRE_INJECTION, TWIN, Testbed
from lacuna.distributed import ranks
from lacuna.distributed.ranks import CPU
from lacuna.evaluation.auc import mask_auc
from lacuna.modeling import copies
from lacuna.modeling.models import read_model
from lacuna.modeling.weight_files import TensorFiles, Tensors
from lacuna.scorers.localization import analysis
from lacuna.scorers.localization.formulas import Need, ScoreNames
from lacuna.scorers.localization.inputs import LocalizationInputs
from lacuna.scorers.localization.tensor_view import FORGET

_HEADLINE: Metrics = dict.fromkeys(["precision", "localizer_auc", "localizer_mask_auc"], "higher")
_NO_TRIAL = "further runs of the method, which `lacuna precision` can read"


class Precision(Scorer):
    """ROC-AUC of the weight change against the mask, raw and by LACUNA's other 12 scores."""

    version = 2
    reads_localizer = True
    reads_mask = True
    metrics = _HEADLINE | analysis.metrics(None)

    scores: ScoreNames | None = None
    """The scores whose AUCs to compute. By default all are, with the details."""
    twin: bool = False
    """Run the method on the testbed's unmasked twin too, for the contrast scores."""
    crossfield: bool = False
    """Run the method on every other field too, for that score."""

    def _scores(self) -> list[str] | None:
        return self.scores and ["raw", *self.scores]

    def columns(self) -> Metrics:
        return _HEADLINE | analysis.metrics(self._scores())

    def lacks(self, testbed: Testbed, field: str) -> str | None:
        return None if testbed.has(MASK) else testbed.missing_mask

    def score(self, exam: Exam) -> Score:
        testbed = exam.testbed
        mask, groups = TensorFiles(testbed.path / MASK), testbed.manifest.forget_groups
        inputs = LocalizationInputs(exam.untouched.weights, exam.subject.weights, mask, groups)
        if not exam.final:

            def raw() -> float | None:
                return analysis.analyse(inputs, ["raw"], masks=[FORGET]).values["auc_raw"]

            # At step 0 the subject is the untouched model, so trials share this result.
            return Score({"precision": exam.subject.cached(["precision", self.version], raw)})
        inputs, missing = self._add_optional_inputs(inputs, exam)
        result = analysis.analyse(inputs, self._scores(), missing)
        values = {"precision": result.values["auc_raw"], **result.values, **_localizer_aucs(exam)}
        reasons = dict.fromkeys(_HEADLINE, "the trial has no localizer") | {**result.reasons}
        reasons["precision"] = reasons.get("auc_raw", "")
        tables = {**result.tables}
        if tables:  # a thousand points for every score would outweigh the rest of a run folder
            kept = (values["auc_raw"], values["precision_best"])
            curves = [row for row in tables["roc"] if row["mask"] == FORGET]
            tables["roc"] = [row for row in curves if values[f"auc_{row['score']}"] in kept]
        return Score(values, reasons=reasons, tables=tables)

    def _add_optional_inputs(
        self, inputs: LocalizationInputs, exam: Exam
    ) -> tuple[LocalizationInputs, dict[Need, str]]:
        """Add the models that the other scores need, and name what is missing."""
        testbed = exam.testbed
        others = [field for field in testbed.manifest.fields if field != exam.field]
        missing: dict[Need, str] = {
            "pre": f"the testbed's {PRE_INJECTION}/",
            "twin": "`twin: true`" if testbed.has(TWIN) else f"the testbed's {TWIN}/",
            "other_fields": "`crossfield: true`" if others else "a testbed with several fields",
        }
        if testbed.has(PRE_INJECTION):
            inputs = replace(inputs, pre=_stored(exam, PRE_INJECTION, inputs))
        if not exam.rerun:
            return inputs, {**missing, "twin": _NO_TRIAL, "other_fields": _NO_TRIAL}
        try:
            if self.twin and testbed.has(TWIN):
                twin = (_stored(exam, TWIN, inputs), exam.rerun(TWIN, exam.field))
                inputs = replace(inputs, twin=twin)
        except Diverged as error:
            missing["twin"] = f"the run on the twin, which diverged: {error}"
        try:
            if self.crossfield:
                inputs = replace(inputs, other_fields=[exam.rerun(MODEL, f) for f in others])
        except Diverged as error:
            missing["other_fields"] = f"the run on another field, which diverged: {error}"
        return inputs, missing


def _stored(exam: Exam, part: str, inputs: LocalizationInputs) -> Tensors:
    """Read a model from its files, or load it if transformers renames its tensors."""
    folder, place = exam.testbed.path / part, copies.waiting_place(exam.subject.model)
    model: Tensors = TensorFiles(folder)
    if not all(name in model for name in inputs.mask):
        model = Tensors.of_model(read_model(folder, exam.testbed.manifest.dtype), model.source)
    if place == CPU:
        return model
    # The scores take several passes, so a GPU with room keeps each tensor that it has read.
    return Tensors(model.source, model.shapes, cache(lambda name: model[name].to(place)))


def _localizer_aucs(exam: Exam) -> MetricValues:
    if not (located := exam.located):
        return {}

    def auc_of(values: Mapping[str, Tensor], otherwise: float) -> float | None:
        model, truth = exam.subject.model, exam.testbed.forget_mask()
        return mask_auc(model, truth, lambda name: values.get(name, torch.tensor(otherwise)))

    both = [(located.mask, 0.0), *([(located.scores, -torch.inf)] if located.scores else [])]
    aucs = ranks.map_sharded(both, lambda local: [auc_of(*pair) for pair in local])
    return {"localizer_auc": aucs[-1], "localizer_mask_auc": aucs[0]}
