"""Runs one attempt at a trial, and emits a stream of reports. Every rank runs this."""

import sys
import traceback
from collections.abc import Callable
from contextlib import nullcontext, redirect_stderr, redirect_stdout
from pathlib import Path
from textwrap import indent

import torch

from lacuna.auditing.real_people import line_masker, masking_errors
from lacuna.common.errors import Diverged, Pruned, WorkError, describe, plugin_line
from lacuna.common.files import private_files
from lacuna.data.kept_data import base_of
from lacuna.data.testbed import MODEL, Testbed
from lacuna.distributed import ranks
from lacuna.distributed.failures import failure_cause
from lacuna.distributed.seeding import seeded
from lacuna.modeling.models import load_model, round_weights
from lacuna.modeling.types import CausalLM
from lacuna.testbeds.common.saving import save_changed
from lacuna.testbeds.common.unlearned_model import possible_models
from lacuna.training.loop import Step
from orchestrator.config.spec import TrialAttempt
from orchestrator.results.records import Report, Status
from orchestrator.storage import folders
from orchestrator.trial.branches import Branch
from orchestrator.trial.checkpoints import TrialCheckpoints
from orchestrator.trial.loaded_testbed import LoadedTestbed
from orchestrator.trial.output import Write, captured
from orchestrator.trial.reporter import Reporter
from orchestrator.trial.unlearning import Unlearning


class TrialWorker:
    """Runs attempts one after another, and keeps the latest testbed loaded between them."""

    def __init__(self) -> None:
        self._loaded: LoadedTestbed | None = None

    def run(
        self,
        attempt: TrialAttempt,
        emit: Callable[[Report], None],
        log: Write = lambda _text: None,
    ) -> None:
        """Unlearn and score. The last report has the status `done`, or else this raises.

        `log` gets the lines that the trial prints and logs.
        """
        if attempt.placement.threads:
            torch.set_num_threads(attempt.placement.threads)
        testbed = Testbed(attempt.testbed)
        if testbed.content_hash != attempt.spec.testbed_hash:
            raise WorkError(f"{testbed.path}: the testbed has changed since the sweep began")
        known = self._loaded and (self._loaded.testbed.path, self._loaded.testbed.content_hash)
        if not self._loaded or known != (testbed.path, testbed.content_hash):
            self._loaded = LoadedTestbed(testbed)
        shown = testbed.manifest.synthetic or attempt.scoring.show_secrets
        plugins = attempt.spec.method, attempt.spec.localizer, *attempt.scoring.scorers
        code = " ".join(plugin.text or "" for plugin in plugins if plugin)
        mask = None if shown else line_masker(testbed, code)
        stdout, stderr = sys.stdout, sys.stderr

        def emit_uncaptured(report: Report) -> None:
            with redirect_stdout(stdout), redirect_stderr(stderr):  # the driver may print
                emit(report)

        def log_with_rank(text: str) -> None:
            rank, _ = ranks.rank_and_world_size()
            log(indent(text, f"rank {rank}: ") if rank else text)

        with nullcontext() if shown else masking_errors(testbed), captured(log_with_rank, mask):
            _Trial(attempt, self._loaded, emit_uncaptured).run()


def failure_report(error: BaseException, seconds: float | None = None) -> Report:
    """Return the last report of an attempt that ended with `error`."""
    if isinstance(error, Pruned):
        return Report(status="pruned", error=str(error), seconds=seconds)
    status: Status = "diverged" if isinstance(error, Diverged) else "failed"
    trace, cause = "".join(traceback.format_exception(error)), failure_cause(error)
    message = describe(error) + plugin_line(error)
    return Report(status=status, error=message, cause=cause, trace=trace, seconds=seconds)


class _Trial:
    """Gets a trial's weights, by training or from elsewhere, and has them scored and saved."""

    def __init__(
        self, attempt: TrialAttempt, loaded: LoadedTestbed, emit: Callable[[Report], None]
    ) -> None:
        self.attempt, self.spec, self.loaded = attempt, attempt.spec, loaded
        loaded.untouched.shared = attempt.shared and attempt.shared / self.spec.testbed_hash
        self.work = Unlearning(attempt, loaded)
        self.reporter = Reporter(attempt, self.work, emit)

    def run(self) -> None:
        attempt, work, reporter = self.attempt, self.work, self.reporter
        if self.spec.method.is_external:
            return self._score_checkpoint()
        if attempt.load_from:
            work.progress.request = self.spec.requests
            self._locate_again()
            with folders.reading(attempt.load_from) as folder:
                work.model = load_model(folder, self.spec.dtype)
                round_weights(work.model, self.spec.dtype)
                return reporter.emit(reporter.final_report())
        stored = attempt.shared / attempt.branch if attempt.shared and attempt.branch else None
        if branch := Branch.read(stored, work.model):
            self._continue_from(branch)
        else:
            reporter.report_untouched()
            work.run(self._after_step, self._checkpoints(), reporter.report_request)
        work.round()
        for name in (name for name, step in attempt.branches.items() if step is None):
            self._store_branch(name, work.model)
        if self.spec.auto:
            work.scale = reporter.choose_scale(self.spec.auto)
        work.apply_scale()
        self._finish(reporter.final_report(), self._save)

    def _save(self, folder: Path) -> None:
        testbed = self.work.testbed
        source = testbed.path / (base_of(testbed) if self.spec.all_data else MODEL)
        save_changed(self.work.model, source, testbed.path / MODEL, folder, self.spec.dtype)

    def _after_step(self, step: Step) -> None:
        attempt, reporter = self.attempt, self.reporter
        for name, last in attempt.branches.items():
            if last == self.work.progress.step:
                with step.snapshot(getattr(torch, self.spec.dtype)) as model:
                    self._store_branch(name, model)
        if reporter.report_step(step) and attempt.pruner:
            reason = ranks.broadcast(attempt.pruner.reason_to_prune(reporter.reports))
            if reason:
                raise Pruned(reason)

    def _store_branch(self, name: str, model: CausalLM) -> None:
        """Store this trial's state for the trials whose training ends here."""
        reporter, progress = self.reporter, self.work.progress
        state = Branch(progress=progress, seconds=reporter.seconds, reports=reporter.reports)
        if self.attempt.shared and ranks.is_rank_zero():
            state.write(self.attempt.shared / name, model, getattr(torch, self.spec.dtype))

    def _score_checkpoint(self) -> None:
        """Score a checkpoint from elsewhere. Kept weights would lack its template and its base."""
        work, params = self.work, self.spec.method.params
        self.reporter.report_untouched()
        paths = Path(params["model"]), params["base"] and Path(params["base"])
        worst, report = self.reporter.worst_report(possible_models(*paths, work.testbed))
        self._finish(report, lambda out: worst.save(work.testbed, out))

    def _finish(self, report: Report, save: Callable[[Path], None]) -> None:
        attempt, work = self.attempt, self.work
        wanted = report.passed or not attempt.save_only_passed
        if wanted and attempt.save_to and ranks.is_rank_zero():
            real = not work.testbed.manifest.synthetic
            with private_files(real), folders.writing_model(attempt.save_to) as folder:
                save(folder)
        ranks.barrier()
        self.reporter.emit(report)

    def _checkpoints(self) -> TrialCheckpoints | None:
        """Return the trial's checkpoint store, if every rank can reach it."""
        place, reporter = self.attempt.checkpoints, self.reporter
        if ranks.any_rank(not place) or not place:
            return None
        return TrialCheckpoints(*place, reporter.reports, self._resume, reporter.note)

    def _resume(self, step: int, reports: list[Report]) -> None:
        self.work.progress.step = step
        self.reporter.replay(reports[1:], reports[-1].seconds or 0)

    def _continue_from(self, branch: Branch) -> None:
        """Go on from where another trial passed this one's last step."""
        self.work.progress = branch.progress
        if (steps := branch.progress.steps) and steps > branch.progress.step:
            self.work.progress.steps = branch.progress.step
            for report in branch.reports:
                report.steps = report.steps and branch.progress.step
        self.reporter.replay(branch.reports, branch.seconds)
        self._locate_again()

    def _locate_again(self) -> None:
        if any(scorer.cls.reads_localizer for scorer in self.attempt.scoring.scorers):
            with seeded(self.spec.seed):
                (fresh := Unlearning(self.attempt, self.loaded)).locate()
            self.work.located = fresh.located
