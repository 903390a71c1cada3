"""One trial: a spec goes in, and a stream of reports comes out. Every rank runs this."""

import copy
import time
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from lacuna import ranks
from lacuna.errors import Diverged, Pruned, WorkError
from lacuna.models import Dtype, as_saved, load_model, on_device, parked_model, save_model
from lacuna.scorer import Exam
from lacuna.subject import Subject
from lacuna.testbed import MODEL, Testbed
from lacuna.training import Step
from lacuna.weight_files import Tensors
from orchestrator import places
from orchestrator.examining import Examiner
from orchestrator.records import OF_METHOD, Report
from orchestrator.resuming import TrialCheckpoints
from orchestrator.seeding import seeded
from orchestrator.spec import TrialSpec
from orchestrator.unlearning import Unlearning


def run_trial(spec: TrialSpec, emit: Callable[[Report], None]) -> None:
    """Unlearn and score. The last report has the status `done`; anything else raises."""
    trial = _Trial(spec, emit)
    if spec.load_from:
        with places.reading(spec.load_from) as folder:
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
    """A reused worker loads the untouched model only once."""
    return _Untouched(_open(path, content_hash, False))


class _Untouched(Subject):
    """Starts in main memory, and goes to the device when something runs it."""

    def __init__(self, testbed: Testbed) -> None:
        self._load = partial(parked_model, testbed.path / MODEL, testbed.manifest.dtype)
        super().__init__(self._load(), testbed.encoder)

    def park(self) -> None:
        if self._model.device.type != "cpu":
            self._model = self._load()


def _finite(name: str, weight: Tensor, dtype: Dtype) -> Tensor:
    if not weight.isfinite().all():
        raise Diverged(f"{name} is not finite in {dtype}")
    return weight


def _as_saved(model: Any, dtype: Dtype) -> Any:
    model = on_device(as_saved(model, dtype)).eval()
    for name, weight in model.named_parameters():
        _finite(name, weight, dtype)
    return model


class _InTraining(Subject):
    """The weights within the engine. They become a model only for a scorer that has to run one."""

    def __init__(self, start: Subject, step: Step, dtype: Dtype) -> None:
        super().__init__(None, start.encoder)
        self._start, self._step, self._dtype = start, step, dtype

    @property
    def model(self) -> Any:
        if self._model is None:
            snapshot = copy.deepcopy(self._start.model)  # the method's loss may read `job.model`
            self._step.copy_to(snapshot)
            self._model = _as_saved(snapshot, self._dtype)
        return self._model

    @property
    def weights(self) -> Tensors:
        if self._model is not None:
            return super().weights
        start = self._start.weights

        def gather(name: str) -> Tensor:
            weight = self._step.weight(name, start[name]).to(getattr(torch, self._dtype))
            return _finite(name, weight, self._dtype)

        return Tensors(start.source, start.shapes, gather)


class _Trial:
    def __init__(self, spec: TrialSpec, emit: Callable[[Report], None]) -> None:
        self.spec = spec
        self.emit = emit
        self.testbed = _open(spec.testbed, spec.testbed_hash, spec.validation)
        self.untouched = _untouched(spec.testbed, spec.testbed_hash)
        self.untouched.shared = spec.shared and spec.shared / spec.testbed_hash
        self.started = time.monotonic()
        self.reports: list[Report] = []
        self.examiner = Examiner(spec.scoring.scorers, self.testbed, spec.field)
        self._make_room()
        self.work = Unlearning(spec, self.testbed, self.untouched.model, spec.field)

    def _make_room(self) -> None:
        """Under ZeRO-3 the untouched model leaves the device whenever it is not being scored."""
        if self.spec.layout.zero == 3:
            self.untouched.park()

    def _checkpoints(self) -> TrialCheckpoints | None:
        """Only if every rank can reach them."""
        spec = self.spec
        if ranks.total(not spec.checkpoints) or not spec.checkpoints:
            return None
        return TrialCheckpoints(*spec.checkpoints, self.reports, self._resume)

    def _resume(self, step: int, reports: list[Report]) -> None:
        self.work.step = step
        self.started -= reports[-1].seconds or 0
        for report in reports[1:]:
            self.reports.append(report)
            self.emit(report)

    def run(self) -> None:
        spec, encoder = self.spec, self.testbed.encoder
        self.emit(self._report(self.untouched, attacks=False))
        self.work.run(self._observe, self._checkpoints())
        model = _as_saved(self.work.model, spec.dtype)
        report = self._report(Subject(model, encoder), attacks=True, final=True)
        if spec.save_to and ranks.place()[0] == 0:
            with places.writing(spec.save_to) as folder:
                save_model(model, encoder.tokenizer, folder, spec.dtype)
        self.emit(report)

    def rescore(self, folder: Path) -> None:
        """Score the weights that an earlier run of this trial kept."""
        if any(each.cls.reads_localizer for each in self.spec.scoring.scorers):
            with seeded(self.spec.seed):
                self.work.locate()
        self.work.model = model = load_model(folder, self.spec.dtype)
        self.emit(self._report(Subject(model, self.testbed.encoder), attacks=True, final=True))

    def _observe(self, step: Step) -> None:
        scoring, number = self.spec.scoring, self.work.step
        attacks = bool(scoring.attack_every and number % scoring.attack_every == 0)
        due = attacks or number % scoring.report_every == 0
        if due and number != self.work.steps:  # the final report covers the last step
            start = Subject(self.work.model, self.testbed.encoder)
            self.emit(self._report(_InTraining(start, step, self.spec.dtype), attacks=attacks))
            stopper = self.spec.stopper
            if stopper and (reason := ranks.from_first(stopper.verdict(self.reports))):
                raise Pruned(reason)

    def _rerun(self, part: str, field: str) -> Tensors:
        spec, start = self.spec, self.untouched.model
        if part != MODEL:
            start = load_model(self.testbed.path / part, self.testbed.manifest.dtype)
        work = Unlearning(spec, self.testbed, start, field)
        work.run()
        model = _as_saved(work.model, spec.dtype).to("cpu", getattr(torch, spec.dtype))
        return Tensors.of_model(model, f"{part} after unlearning {field}")

    def _report(self, subject: Subject, *, attacks: bool, final: bool = False) -> Report:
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
            lambda: Unlearning(
                spec, self.testbed, self.untouched.model, spec.field
            ).method_and_job(),
            tuple(each.values for each in self.reports),
        )
        report = self.examiner.report(exam, attacks=attacks)
        report.values = {"loss": work.loss, **report.values}
        report.step, report.steps = work.step, work.steps
        report.seconds = time.monotonic() - self.started
        report.status = "done" if final else None
        self.reports.append(report)
        self._make_room()
        if final and work.corpus:
            report.values["conflict_rate"] = work.conflict_rate
            keys = ("person", "question", "answer")
            rows = [{key: getattr(row, key) for key in keys} for row in work.corpus]
            report.tables[OF_METHOD] = {"corpus": rows}
        return report
