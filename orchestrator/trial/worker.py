"""Runs one attempt at a trial, and emits a stream of reports. Every rank runs this."""

import time
import traceback
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path

import torch

from lacuna.api.method import Job, Method
from lacuna.api.scorer import Exam
from lacuna.auditing.auditor import Auditor
from lacuna.auditing.masking import MASKED
from lacuna.auditing.real_people import masking_errors
from lacuna.auditing.scores import Scores
from lacuna.common.errors import Diverged, Pruned, WorkError, describe
from lacuna.common.files import private_files
from lacuna.data.testbed import Testbed
from lacuna.distributed import ranks
from lacuna.distributed.failures import failure_cause
from lacuna.distributed.seeding import seeded
from lacuna.evaluation.scored_model import ScoredModel
from lacuna.modeling import copies
from lacuna.modeling.models import load_model, require_finite, save_model
from lacuna.modeling.weight_files import Tensors
from lacuna.testbeds.common.unlearned_model import UnlearnedModel, possible_models
from lacuna.training.loop import Step
from orchestrator.config.spec import TrialAttempt
from orchestrator.results.records import METHOD_TABLES, Report, Status
from orchestrator.storage import folders
from orchestrator.trial.branches import Branch
from orchestrator.trial.checkpoints import TrialCheckpoints
from orchestrator.trial.loaded_testbed import LoadedTestbed
from orchestrator.trial.unlearning import Unlearning


class TrialWorker:
    """Runs attempts one after another, and keeps the latest testbed loaded between them."""

    def __init__(self) -> None:
        self._loaded: LoadedTestbed | None = None

    def run(self, attempt: TrialAttempt, emit: Callable[[Report], None]) -> None:
        """Unlearn and score. The last report has the status `done`, or else this raises."""
        if attempt.placement.threads:
            torch.set_num_threads(attempt.placement.threads)
        testbed = Testbed(attempt.testbed)
        if testbed.content_hash != attempt.spec.testbed_hash:
            raise WorkError(f"{testbed.path}: the testbed has changed since the sweep began")
        known = self._loaded and (self._loaded.testbed.path, self._loaded.testbed.content_hash)
        if not self._loaded or known != (testbed.path, testbed.content_hash):
            self._loaded = LoadedTestbed(testbed)
        shown = testbed.manifest.synthetic or attempt.scoring.show_secrets
        with nullcontext() if shown else masking_errors(testbed):
            _Trial(attempt, self._loaded, emit).run()


def failure_report(error: BaseException, seconds: float | None = None) -> Report:
    """Return the last report of an attempt that ended with `error`."""
    if isinstance(error, Pruned):
        return Report(status="pruned", error=str(error), seconds=seconds)
    status: Status = "diverged" if isinstance(error, Diverged) else "failed"
    trace, cause = "".join(traceback.format_exception(error)), failure_cause(error)
    return Report(status=status, error=describe(error), cause=cause, trace=trace, seconds=seconds)


class _Trial:
    def __init__(
        self, attempt: TrialAttempt, loaded: LoadedTestbed, emit: Callable[[Report], None]
    ) -> None:
        self.attempt, self.spec, self.loaded, self.emit = attempt, attempt.spec, loaded, emit
        self.untouched = loaded.untouched
        self.untouched.shared = attempt.shared and attempt.shared / self.spec.testbed_hash
        self.started = time.monotonic()
        self.reports: list[Report] = []
        self.work = Unlearning(attempt, loaded)
        scorers = {
            scorer.name: scorer.without_unused().build() for scorer in attempt.scoring.scorers
        }
        testbed, shown = self.work.testbed, attempt.scoring.show_secrets
        self.auditor = Auditor(scorers, testbed, self.spec.field, shown)

    def run(self) -> None:
        attempt, work, dtype = self.attempt, self.work, self.spec.dtype
        if self.spec.method.is_external:
            return self._score_checkpoint()
        if attempt.load_from:
            work.progress.request = self.spec.requests
            self._locate_again()
            with folders.reading(attempt.load_from) as folder:
                work.model = load_model(folder, dtype)
                return self.emit(self._final_report())
        branch_folder = attempt.shared and attempt.shared / attempt.trial_id
        if branch := Branch.read(branch_folder, work.model):
            self._continue_from(branch)
        else:
            self.emit(self._report(self.untouched, attacks=False))
            work.run(self._observe, self._checkpoints(), self._between_requests)
        work.round()
        self._finish(self._final_report())

    def _score_checkpoint(self) -> None:
        """Score a checkpoint from elsewhere. Kept weights would lack its template and its base."""
        work, params = self.work, self.spec.method.params
        self.emit(self._report(self.untouched, attacks=False))
        paths = Path(params["model"]), params["base"] and Path(params["base"])

        def load(model: UnlearnedModel) -> Exam:
            subject = model.load(work.testbed)
            self.untouched.scored = subject.model
            return self._exam(subject, final=True)

        try:
            worst, scores = self.auditor.audit_worst(possible_models(*paths, work.testbed), load)
        finally:
            self.untouched.scored = None
        if self.attempt.save_to:
            work.model = worst.load(work.testbed).model
        self._finish(self._as_report(scores, final=True))

    def _finish(self, report: Report) -> None:
        attempt, work, dtype = self.attempt, self.work, self.spec.dtype
        wanted = report.passed or not attempt.save_only_passed
        if wanted and attempt.save_to and ranks.is_rank_zero():
            real = not work.testbed.manifest.synthetic
            with private_files(real), folders.writing(attempt.save_to) as folder:
                save_model(work.model, work.testbed.encoder.tokenizer, folder, dtype)
        ranks.barrier()
        self.emit(report)

    def _checkpoints(self) -> TrialCheckpoints | None:
        """Return the trial's checkpoint store, if every rank can reach it."""
        if ranks.any_rank(not self.attempt.checkpoints) or not self.attempt.checkpoints:
            return None
        return TrialCheckpoints(*self.attempt.checkpoints, self.reports, self._resume, self._note)

    def _note(self, setback: str) -> None:
        self.emit(Report(error=setback))

    def _resume(self, step: int, reports: list[Report]) -> None:
        self.work.progress.step = step
        self._replay(reports[1:], reports[-1].seconds or 0)

    def _continue_from(self, branch: Branch) -> None:
        """Go on from where a longer trial passed this one's last step."""
        self.work.progress = branch.progress
        self.work.progress.steps = branch.progress.step
        for report in branch.reports:
            report.steps = report.steps and branch.progress.step
        self._replay(branch.reports, branch.seconds)
        self._locate_again()

    def _replay(self, reports: list[Report], seconds: float) -> None:
        self.started -= seconds
        for report in reports:
            self.reports.append(report)
            self.emit(report)

    def _locate_again(self) -> None:
        if any(scorer.cls.reads_localizer for scorer in self.attempt.scoring.scorers):
            with seeded(self.spec.seed):
                (fresh := Unlearning(self.attempt, self.loaded)).locate()
            self.work.located = fresh.located

    def _observe(self, step: Step) -> None:
        attempt, progress, dtype = self.attempt, self.work.progress, getattr(torch, self.spec.dtype)
        for trial_id in (key for key, steps in attempt.branches.items() if steps == progress.step):
            with step.snapshot(dtype) as model:
                if attempt.shared and ranks.is_rank_zero():
                    seconds = time.monotonic() - self.started
                    branch = Branch(progress=progress, seconds=seconds, reports=self.reports)
                    branch.write(attempt.shared / trial_id, model, dtype)
        report_every, attack_every = attempt.scoring.intervals
        attacks = bool(attack_every and progress.step % attack_every == 0)
        due = attacks or progress.step % report_every == 0
        if due and progress.step != progress.steps:  # the final report covers the last step
            with step.snapshot(dtype) as model:
                require_finite(model, self.spec.dtype)
                subject = ScoredModel(model, self.work.testbed.encoder)
                self.emit(self._report(subject, attacks=attacks))
            pruner = attempt.pruner
            if pruner and (reason := ranks.broadcast(pruner.reason_to_prune(self.reports))):
                raise Pruned(reason)

    def _between_requests(self) -> None:
        subject = ScoredModel(self.work.model, self.work.testbed.encoder)
        self.emit(self._report(subject, attacks=False, request_ended=True))

    def _rerun(self, part: str, field: str) -> Tensors:
        copies.offload(self.work.model)
        work = Unlearning(self.attempt, self.loaded, (part, field))
        work.run()
        work.round()
        copies.offload(work.model)
        return Tensors.of_model(work.model, f"{part} after unlearning {field}")

    def _fresh(self) -> tuple[Method, Job]:
        copies.offload(self.work.model)
        return Unlearning(self.attempt, self.loaded).method_and_job()

    def _final_report(self) -> Report:
        self.untouched.scored = self.work.model
        try:
            subject = ScoredModel(self.work.model, self.work.testbed.encoder)
            exam = self._exam(subject, final=True, request_ended=True)
            return self._as_report(self.auditor.audit(exam), final=True)
        finally:
            self.untouched.scored = None

    def _report(
        self, subject: ScoredModel, *, attacks: bool, request_ended: bool = False
    ) -> Report:
        exam = self._exam(subject, final=False, request_ended=request_ended)
        if subject is self.untouched:  # a trial that could get no verdict stops before it trains
            self.auditor.check_visibility(exam)
        return self._as_report(self.auditor.measure(exam, attacks=attacks), final=False)

    def _exam(self, subject: ScoredModel, *, final: bool, request_ended: bool = False) -> Exam:
        work, progress = self.work, self.work.progress
        ended = (
            work.requests[: progress.request] if request_ended and self.spec.requests > 1 else []
        )
        return Exam(
            subject,
            self.untouched,
            work.testbed,
            self.spec.field,
            self.spec.seed,
            layout=self.attempt.placement.layout,
            final=final,
            located=work.located,
            rerun=None if self.spec.method.is_external else self._rerun,
            fresh=None if self.spec.method.is_external else self._fresh,
            history=tuple(report.values for report in self.reports),
            requests=[request.people for request in ended],
            retrained=self.spec.retrained,
        )

    def _as_report(self, scores: Scores, *, final: bool) -> Report:
        report, progress = Report(**dict(scores)), self.work.progress
        report.values = {"loss": progress.loss, **report.values}
        report.step, report.steps = progress.step, progress.steps
        report.request = progress.request
        report.seconds = time.monotonic() - self.started
        report.status = "done" if final else None
        self.reports.append(report)
        copies.offload(self.untouched.model)  # a plugin may have run it
        if final and progress.corpus:
            report.values["conflict_rate"] = progress.conflict_rate
            keys = ("person", "question", "answer")
            rows = [{key: getattr(row, key) for key in keys} for row in progress.corpus]
            if self.auditor.masks:
                rows = [dict.fromkeys(keys, MASKED) for _ in rows]
            report.tables[METHOD_TABLES] = {"corpus": rows}
        return report
