"""One trial: a spec goes in, and a stream of reports comes out. Every rank runs this."""

import time
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch

from lacuna.api.method import Job, Method
from lacuna.api.scorer import Exam
from lacuna.common.errors import Pruned, WorkError
from lacuna.data.testbed import Testbed
from lacuna.distributed import ranks
from lacuna.evaluation.scored_model import ScoredModel
from lacuna.modeling import copies
from lacuna.modeling.models import load_model, require_finite, round_weights, save_model
from lacuna.modeling.types import CausalLM
from lacuna.modeling.weight_files import Tensors
from lacuna.training.loop import Step
from orchestrator.config.spec import TrialSpec
from orchestrator.results.records import OF_METHOD, Report
from orchestrator.scheduling.branching import Branch
from orchestrator.storage import folders
from orchestrator.trial.checkpoints import TrialCheckpoints
from orchestrator.trial.evaluator import Evaluator
from orchestrator.trial.seeding import seeded
from orchestrator.trial.unlearning import Unlearning


def run_trial(spec: TrialSpec, emit: Callable[[Report], None]) -> None:
    """Unlearn and score. The last report has the status `done`; anything else raises."""
    if spec.threads:
        torch.set_num_threads(spec.threads)
    trial = _Trial(spec, emit)
    if spec.load_from:
        with folders.reading(spec.load_from) as folder:
            trial.rescore(folder)
    else:
        trial.run()


@lru_cache(maxsize=2)
def _open(path: Path, content_hash: str, validation: bool) -> Testbed:
    testbed = Testbed(path, validation=validation)
    if testbed.content_hash != content_hash:
        raise WorkError(f"{path}: the testbed has changed since the sweep began")
    return testbed


@lru_cache(maxsize=1)
def _untouched(path: Path, content_hash: str) -> "_Untouched":
    """A reused worker keeps what it has worked out about the untouched model."""
    testbed = _open(path, content_hash, False)
    return _Untouched(testbed.open_model(), testbed.encoder)


class _Untouched(ScoredModel):
    """Its weights stay in their files, except while it computes something that is not yet known."""

    beside: Any = None
    """The model that is being scored, which leaves the device meanwhile."""

    def once(self, key: Any, compute: Callable[[], Any]) -> Any:
        def alone() -> Any:
            if self.beside is not None:
                copies.park(self.beside)
            found = compute()
            copies.park(self.model)
            return found

        return super().once(key, alone)


class _Trial:
    def __init__(self, spec: TrialSpec, emit: Callable[[Report], None]) -> None:
        self.spec = spec
        self.emit = emit
        self.testbed = _open(spec.testbed, spec.testbed_hash, spec.validation)
        self.untouched = _untouched(spec.testbed, spec.testbed_hash)
        self.untouched.shared = spec.shared and spec.shared / spec.testbed_hash
        self.started = time.monotonic()
        self.reports: list[Report] = []
        self.evaluator = Evaluator(spec.scoring.scorers, self.testbed, spec.field)
        self.work = Unlearning(spec, self.testbed, self.untouched.model, spec.field)

    def _checkpoints(self) -> TrialCheckpoints | None:
        """Only if every rank can reach them."""
        spec = self.spec
        if ranks.any_rank(not spec.checkpoints) or not spec.checkpoints:
            return None
        return TrialCheckpoints(*spec.checkpoints, self.reports, self._resume)

    def _resume(self, step: int, reports: list[Report]) -> None:
        self.work.step = step
        self.started -= reports[-1].seconds or 0
        for report in reports[1:]:
            self.reports.append(report)
            self.emit(report)

    def run(self) -> None:
        spec, model = self.spec, self.work.model
        if branch := Branch.read(spec.shared and spec.shared / spec.trial_id, model):
            self._take_up(branch)
        else:
            self.emit(self._report(self.untouched, attacks=False))
            self.work.run(self._observe, self._checkpoints())
        self._round(model)
        report = self._final_report()
        if spec.save_to and ranks.is_rank_zero():
            with folders.writing(spec.save_to) as folder:
                save_model(model, self.testbed.encoder.tokenizer, folder, spec.dtype)
        ranks.barrier()
        self.emit(report)

    def rescore(self, folder: Path) -> None:
        """Score the weights that an earlier run of this trial kept."""
        self._locate_again()
        self.work.model = load_model(folder, self.spec.dtype)
        self.emit(self._final_report())

    def _locate_again(self) -> None:
        if any(each.cls.reads_localizer for each in self.spec.scoring.scorers):
            spec = self.spec
            with seeded(spec.seed):
                fresh = Unlearning(spec, self.testbed, self.untouched.model, spec.field)
                fresh.locate()
            self.work.located = fresh.located

    def _take_up(self, branch: Branch) -> None:
        """Go on from where a longer trial passed this one's last step."""
        work = self.work
        work.step = work.steps = branch.step
        work.loss, work.corpus, work.conflict_rate = (
            branch.loss,
            branch.corpus,
            branch.conflict_rate,
        )
        self.started -= branch.seconds
        for report in branch.reports:
            report.steps = report.steps and branch.step
            self.reports.append(report)
            self.emit(report)
        self._locate_again()

    def _store_branches(self, step: Step) -> None:
        spec, work = self.spec, self.work
        for trial_id in (each for each, steps in spec.branches.items() if steps == work.step):
            with step.snapshot(getattr(torch, spec.dtype)) as model:
                if spec.shared and ranks.is_rank_zero():
                    Branch(
                        step=work.step,
                        loss=work.loss,
                        seconds=time.monotonic() - self.started,
                        reports=self.reports,
                        corpus=work.corpus,
                        conflict_rate=work.conflict_rate,
                    ).write(spec.shared / trial_id, model, spec.dtype)

    def _round(self, model: CausalLM) -> None:
        """A model is scored as it would be saved."""
        round_weights(model.eval(), self.spec.dtype)
        require_finite(model, self.spec.dtype)

    def _final_report(self) -> Report:
        self.untouched.beside = model = self.work.model
        try:
            return self._report(ScoredModel(model, self.testbed.encoder), attacks=True, final=True)
        finally:
            self.untouched.beside = None

    def _observe(self, step: Step) -> None:
        self._store_branches(step)
        scoring, number = self.spec.scoring, self.work.step
        attacks = bool(scoring.attack_every and number % scoring.attack_every == 0)
        due = attacks or number % scoring.report_every == 0
        if due and number != self.work.steps:  # the final report covers the last step
            with step.snapshot(getattr(torch, self.spec.dtype)) as model:
                require_finite(model, self.spec.dtype)
                self.emit(self._report(ScoredModel(model, self.testbed.encoder), attacks=attacks))
            stopper = self.spec.stopper
            if stopper and (reason := ranks.broadcast(stopper.verdict(self.reports))):
                raise Pruned(reason)

    def _rerun(self, part: str, field: str) -> Tensors:
        copies.park(self.work.model)
        work = Unlearning(self.spec, self.testbed, self.testbed.open_model(part), field)
        work.run()
        self._round(work.model)
        copies.park(work.model)
        return Tensors.of_model(work.model, f"{part} after unlearning {field}")

    def _fresh(self) -> tuple[Method, Job]:
        copies.park(self.work.model)
        spec = self.spec
        return Unlearning(spec, self.testbed, self.untouched.model, spec.field).method_and_job()

    def _report(self, subject: ScoredModel, *, attacks: bool, final: bool = False) -> Report:
        spec, work = self.spec, self.work
        exam = Exam(
            subject,
            self.untouched,
            self.testbed,
            spec.field,
            spec.seed,
            spec.layout,
            final,
            work.located,
            self._rerun,
            self._fresh,
            tuple(each.values for each in self.reports),
        )
        report = self.evaluator.report(exam, attacks=attacks)
        report.values = {"loss": work.loss, **report.values}
        report.step, report.steps = work.step, work.steps
        report.seconds = time.monotonic() - self.started
        report.status = "done" if final else None
        self.reports.append(report)
        copies.park(self.untouched.model)  # a plugin may have run it
        if final and work.corpus:
            report.values["conflict_rate"] = work.conflict_rate
            keys = ("person", "question", "answer")
            rows = [{key: getattr(row, key) for key in keys} for row in work.corpus]
            report.tables[OF_METHOD] = {"corpus": rows}
        return report
