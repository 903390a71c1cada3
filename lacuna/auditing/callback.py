"""`lacuna.AuditCallback`, which audits a model that transformers' `Trainer` unlearns."""

import inspect
import logging
import weakref
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from transformers import Trainer, TrainerCallback, TrainerControl, TrainerState, TrainingArguments
from transformers.integrations.deepspeed import is_deepspeed_zero3_enabled

from lacuna.api.scorer import Exam
from lacuna.auditing.api import as_settings, audit, unwrapped
from lacuna.auditing.auditor import Auditor
from lacuna.auditing.checkpoint import open_audited
from lacuna.auditing.output.result import AuditResult, claimed
from lacuna.auditing.protocol import KEPT, LINKAGE, RECALL, UTILITY
from lacuna.auditing.verdict import headline
from lacuna.common.cache import cache_in, scratch
from lacuna.common.errors import InputError, Source, about
from lacuna.common.files import user_path
from lacuna.evaluation.scored_model import ScoredModel, UntouchedModel
from lacuna.scorers import SCORERS

logger = logging.getLogger(__name__)


class AuditCallback(TrainerCallback):
    """Measures forgetting, linkage and damage at each evaluation, and audits the model at the end.

    The figures join the evaluation's metrics as `eval_lacuna_forgetting` and so on, and reach the
    trackers of `report_to`. They are no verdict. That is `result`, once training has ended.

    Args:
        **arguments: Those of `lacuna.audit`, without `model`. The default of `before` is the model
            as training starts, and that of `tokenizer` is then the trainer's.

    Example:
        >>> callback = lacuna.AuditCallback(probes="questions.csv", out="audit")
        >>> Trainer(model, args, processing_class=tokenizer, callbacks=[callback], **data).train()
        >>> assert callback.result.passed, callback.result.evidence
    """

    def __init__(self, **arguments: Any) -> None:
        self.result: AuditResult | None = None
        """The audit of the finished model."""
        self._arguments, self._files = arguments, ExitStack()
        self._untouched: Exam | None = None
        weakref.finalize(self, self._files.close)  # training may end with an error

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **trainer: Any
    ) -> None:
        """Read and check all inputs, so that a mistake costs no training."""
        if args.fsdp or is_deepspeed_zero3_enabled():
            raise InputError("AuditCallback cannot read a sharded model; save it, and audit that")
        keys = self._arguments | {"model": "the trainer's"}
        if keys.get("before") is None and keys.get("testbed") is None:
            if state.global_step:
                raise InputError("before: is required, since training resumes from a checkpoint")
            keys = {"tokenizer": trainer["processing_class"]} | keys | {"before": trainer["model"]}
        folder = self._files.enter_context(scratch())
        self._settings = settings = as_settings(keys, folder)
        if settings.out and state.is_world_process_zero:
            with claimed(user_path(settings.out), "out"):
                pass
        with cache_in(folder):
            testbed = open_audited(settings, Source(), logger.warning)
        with about("field"):
            field = testbed.field_to_forget(settings.field)
        untouched = UntouchedModel(testbed.open_model(), testbed.encoder)
        self._untouched = Exam(untouched, untouched, testbed, field, settings.seed, final=False)
        scorers = {name: SCORERS[name]() for name in (RECALL, UTILITY, LINKAGE)}
        self._auditor = Auditor(scorers, testbed, field)
        self._auditor.check_visibility(self._untouched)

    def on_evaluate(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **trainer: Any
    ) -> None:
        if not self._untouched:  # an evaluation outside of training
            return
        model: Any = unwrapped(trainer["model"])
        model = model.get_base_model() if hasattr(model, "merge_and_unload") else model
        subject = ScoredModel(model, self._untouched.testbed.encoder)
        values = self._auditor.measure(
            replace(self._untouched, subject=subject), attacks=False
        ).metrics
        names = (name for name in ("forgetting", LINKAGE, *KEPT) if name in values)
        figures = {f"eval_lacuna_{name}": round(values[name], 4) for name in names}
        trainer["metrics"].update(figures)
        # The trainer has logged this evaluation already, so the trackers need a second entry.
        if caller := _calling_trainer():
            caller.log(figures)

    def on_train_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **trainer: Any
    ) -> None:
        self._untouched = None
        with self._files:
            self.result = audit(**self._settings.arguments | {"model": trainer["model"]})
        if state.is_world_process_zero:
            print(f"{headline(self.result.verdict, self.result.passed)}. {self.result.evidence}")


def _calling_trainer() -> Trainer | None:
    """Find the trainer on the call stack, since it gives a callback no way to log."""
    frame = inspect.currentframe()
    while frame and not isinstance(frame.f_locals.get("self"), Trainer):
        frame = frame.f_back
    return frame.f_locals["self"] if frame else None
