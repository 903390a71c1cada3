"""The two audits of `lacuna forget`: of the base model before training, and of the new model."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path

from lacuna.api.scorer import Exam
from lacuna.auditing import protocol
from lacuna.auditing.auditor import Auditor
from lacuna.auditing.checkpoint import audit_saved
from lacuna.auditing.protocol import EXPOSURE, LINKAGE, RECALL, REMAINING, REVERSE, UTILITY
from lacuna.auditing.scores import Scores
from lacuna.auditing.verdict import DETECTED
from lacuna.common.errors import InputError, about
from lacuna.data.testbed import BASE, Testbed
from lacuna.distributed.seeding import seeded
from lacuna.evaluation.scored_model import ScoredModel, UntouchedModel
from lacuna.modeling import copies
from lacuna.modeling.models import load_model
from lacuna.modeling.weight_files import TensorFiles, same_values
from lacuna.scorers import SCORERS
from lacuna.testbeds.common.unlearned_model import UnlearnedModel, find_unlearned, possible_models
from lacuna.testbeds.targets.probe_set import FIELD
from orchestrator.process import setup_for_audit

_OF_THE_BASE = (RECALL, LINKAGE, EXPOSURE, REVERSE)
"""Nothing hides the secrets in a base model, so the attacks find no more than these tests do."""
_OF_THE_MODEL = (RECALL, UTILITY, LINKAGE, REMAINING)

ShowProgress = Callable[[], AbstractContextManager[Callable[[str], None]]]
"""Opens a display for the length of an audit, which is told each scorer as it starts."""


class Audits:
    """Both audits share what they measure of the model before."""

    def __init__(self, testbed: Testbed, show_secrets: bool, progress: ShowProgress) -> None:
        self._testbed, self._show_secrets, self._progress = testbed, show_secrets, progress
        setup_for_audit(testbed)
        self._untouched = UntouchedModel(testbed.open_model(), testbed.encoder)
        self._exam = Exam(self._untouched, self._untouched, testbed, FIELD, retrained=True)

    def _auditor(self, names: Sequence[str]) -> Auditor:
        size = self._testbed.manifest.n_params
        scorers = {name: SCORERS[name](**protocol.settings(name, size)) for name in names}
        return Auditor(scorers, self._testbed, FIELD, self._show_secrets)

    def trace_in_base(self) -> str | None:
        """Say what a test finds of the people in the base model, if any does.

        The seed is fixed, so that trying other seeds cannot get a base through.
        """
        with seeded(0):
            model = load_model(self._testbed.path / BASE, self._testbed.manifest.dtype)
            tokens = self._untouched.model.config.get_text_config().vocab_size
            model.resize_token_embeddings(max(tokens, model.config.get_text_config().vocab_size))
        self._untouched.scored = model
        exam = replace(self._exam, subject=ScoredModel(model, self._testbed.encoder))
        with self._progress() as starting:
            scores = self._auditor(_OF_THE_BASE).audit(exam, starting)
        self._untouched.scored = None
        copies.discard(model)
        if scores.verdict not in DETECTED:
            return None
        return min((t for t in scores.tests if t.positive), key=lambda test: test.p or 0).finding

    def of_model(self, folder: Path, seed: int) -> tuple[UnlearnedModel, Scores]:
        testbed = self._testbed
        with about("the new model"):
            _, adapted = found = find_unlearned(str(folder), testbed)
            models = possible_models(*found, testbed)
            if adapted and testbed.has(BASE):
                ours, theirs = TensorFiles(testbed.path / BASE), TensorFiles(adapted)
                if not (ours.files[0].samefile(theirs.files[0]) or same_values(ours, theirs)):
                    raise InputError("is an adapter of another model than the base that was tested")
        auditor, exam = self._auditor(_OF_THE_MODEL), replace(self._exam, seed=seed)
        with self._progress() as starting:
            return audit_saved(models, auditor, exam, "the new model", starting)
