"""Scores a trial's model before, during and after its training, and emits the reports."""

import time
from collections.abc import Callable, Sequence

import torch

from lacuna.api.scorer import Exam
from lacuna.auditing.auditor import Auditor
from lacuna.auditing.masking import masked
from lacuna.auditing.protocol import KEPT
from lacuna.auditing.scores import Scores
from lacuna.common.metrics import MetricValues
from lacuna.evaluation.scored_model import ScoredModel
from lacuna.modeling import copies
from lacuna.modeling.models import require_finite
from lacuna.testbeds.common.unlearned_model import UnlearnedModel
from lacuna.training.loop import Step
from orchestrator.config.spec import AutoScale, TrialAttempt
from orchestrator.results.records import METHOD_TABLES, Report
from orchestrator.trial.scaling import Curve, cheap_figures, choose_scale
from orchestrator.trial.unlearning import Unlearning


class Reporter:
    """Emits each report but the final one, which must wait until the weights are saved."""

    def __init__(
        self, attempt: TrialAttempt, work: Unlearning, emit: Callable[[Report], None]
    ) -> None:
        self._attempt, self._spec, self._work, self.emit = attempt, attempt.spec, work, emit
        self._untouched, self._started = work.untouched, time.monotonic()
        self.reports: list[Report] = []
        self._curve: Curve = {}
        scoring = attempt.scoring
        scorers = {scorer.name: scorer.without_unused().build() for scorer in scoring.scorers}
        self._auditor = Auditor(scorers, work.testbed, self._spec.field, scoring.show_secrets)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def note(self, setback: str) -> None:
        self.emit(Report(error=setback))

    def replay(self, reports: list[Report], seconds: float) -> None:
        """Take over the reports and the time of a checkpoint or a branch."""
        self._started -= seconds
        for report in reports:
            self.reports.append(report)
            self.emit(report)

    def report_untouched(self) -> None:
        """Report step 0. A trial that could get no verdict stops here, before it trains."""
        exam = self._exam(self._untouched, final=False)
        self._auditor.check_visibility(exam)
        self._measure(exam, attacks=False)

    def report_step(self, step: Step) -> bool:
        """Report a step if that is due, and return whether it was."""
        report_every, attack_every = self._attempt.scoring.intervals
        progress = self._work.progress
        attacks = bool(attack_every and progress.step % attack_every == 0)
        due = attacks or progress.step % report_every == 0
        if not due or progress.step == progress.steps:  # the final report covers the last step
            return False
        with step.snapshot(getattr(torch, self._spec.dtype)) as model:
            require_finite(model, self._spec.dtype)
            subject = ScoredModel(model, self._work.testbed.encoder)
            self._measure(self._exam(subject, final=False), attacks=attacks)
        return True

    def report_request(self) -> None:
        subject = ScoredModel(self._work.model, self._work.testbed.encoder)
        self._measure(self._exam(subject, final=False, request_ended=True), attacks=False)

    def choose_scale(self, auto: AutoScale) -> float:
        """Find the scale for `scale: auto`, and keep its curve for the final report."""

        def measure(scale: float) -> MetricValues:
            self._work.rescale(scale)
            subject = ScoredModel(self._work.model, self._work.testbed.encoder)
            return cheap_figures(self._exam(subject, final=False))

        self._untouched.scored = self._work.model
        try:
            scale, self._curve = choose_scale(measure, auto)
        finally:
            self._untouched.scored = None
        return scale

    def final_report(self) -> Report:
        self._untouched.scored = self._work.model
        try:
            subject = ScoredModel(self._work.model, self._work.testbed.encoder)
            exam = self._exam(subject, final=True, request_ended=True)
            return self._final(self._auditor.audit(exam))
        finally:
            self._untouched.scored = None

    def worst_report(self, models: Sequence[UnlearnedModel]) -> tuple[UnlearnedModel, Report]:
        """Audit each model that a checkpoint may stand for, and return the one that does worst."""

        def load(model: UnlearnedModel) -> Exam:
            subject = model.load(self._work.testbed)
            self._untouched.scored = subject.model
            return self._exam(subject, final=True)

        try:
            worst, scores = self._auditor.audit_worst(models, load)
        finally:
            self._untouched.scored = None
        return worst, self._final(scores)

    def _measure(self, exam: Exam, *, attacks: bool) -> None:
        self.emit(self._record(self._auditor.measure(exam, attacks=attacks)))

    def _exam(self, subject: ScoredModel, *, final: bool, request_ended: bool = False) -> Exam:
        work, spec = self._work, self._spec
        ended = work.progress.request if request_ended and spec.requests > 1 else 0
        return Exam(
            subject,
            self._untouched,
            work.testbed,
            spec.field,
            spec.seed,
            layout=self._attempt.placement.layout,
            final=final,
            located=work.located,
            rerun=None if spec.method.is_external else work.rerun,
            fresh=None if spec.method.is_external else work.fresh,
            history=tuple(report.values for report in self.reports),
            requests=[request.facts for request in work.requests[:ended]],
            retrained=spec.retrained,
        )

    def _record(self, scores: Scores) -> Report:
        report, progress = Report(**dict(scores)), self._work.progress
        report.values = {"loss": progress.loss, **report.values}
        report.step, report.steps = progress.step, progress.steps
        report.request, report.seconds = progress.request, self.seconds
        self.reports.append(report)
        copies.offload(self._untouched.model)  # a plugin may have run it
        return report

    def _final(self, scores: Scores) -> Report:
        """Make the last report, with any corpus that the method generated and any scale's curve."""
        report, progress = self._record(scores), self._work.progress
        report.status = "done"
        if progress.corpus:
            report.values["conflict_rate"] = progress.conflict_rate
            keys = ("person", "question", "answer")
            rows = [{key: getattr(row, key) for key in keys} for row in progress.corpus]
            report.tables[METHOD_TABLES] = {"corpus": masked(rows) if self._auditor.masks else rows}
        if self._curve:
            report.scale = self._work.scale
            report.tables.setdefault(METHOD_TABLES, {})["scales"] = [
                {"scale": scale} | {name: values.get(name) for name in ("forgetting", *KEPT)}
                for scale, values in sorted(self._curve.items())
            ]
        return report
