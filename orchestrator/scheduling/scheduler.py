"""The trials of one command: which are wanted, which wait, and how each has ended."""

import math
import time
from collections import Counter, deque

from lacuna.common.errors import WorkError
from orchestrator.config.spec import TrialSpec
from orchestrator.planning.planner import Plan
from orchestrator.results.records import KeepWeights, Report, TrialInfo, TrialResult
from orchestrator.scheduling.branching import BranchPlanner
from orchestrator.scheduling.rescoring import Rescoring
from orchestrator.scheduling.retention import WeightRetention
from orchestrator.search.study import Study
from orchestrator.storage.run_folder import RunFolder

_RETRIES = 2
_FIRST_MICRO_BATCH = 8


class TrialScheduler:
    """Stays in step with the run folder. It asks the studies for more whenever a trial ends."""

    def __init__(self, plan: Plan, folder: RunFolder) -> None:
        self._plan, self._folder = plan, folder
        self.manifest = plan.manifest.model_copy(update={"trials": [], "searches": {}})
        self.entries: dict[str, TrialInfo] = {}
        self.records: dict[str, TrialResult] = {}
        """Only each trial's last figures, so that memory does not grow with the sweep."""
        self.open: dict[str, TrialSpec] = {}
        """The trials that wait or run."""
        self.rescorings: dict[str, Rescoring] = {}
        self._waiting: deque[str] = deque()
        self._branches = BranchPlanner(plan.beds, folder.shared)
        self._streams: dict[str, list[Report]] = {}
        self._losses: Counter[str] = Counter()
        self._setbacks: dict[str, list[str]] = {}
        self._manifest_due = 0.0
        self._stored = folder.record_files()
        self._proposed = folder.proposed()
        sweep = plan.sweep
        self._retention = WeightRetention(
            sweep.keep_weights, folder, plan.manifest, self.records, len(sweep.seeds)
        )
        self._studies: list[Study] = []
        smaller: dict[str, Study] = {}
        studies = plan.studies
        if sweep.search.warm_start:
            studies = sorted(studies, key=lambda each: each.bed.testbed.manifest.n_params)
        for brief in studies:
            self._studies.append(study := Study(brief, self, smaller.get(brief.space.key)))
            if sweep.search.warm_start:
                smaller[brief.space.key] = study
        self._standing: dict[str, TrialSpec] = {}
        self._advance()
        for trial_id in self._retention.missing(self.manifest):
            if trial_id not in self.open:
                self._queue(self._standing[trial_id])
        self._standing.clear()

    def ask(self, spec: TrialSpec, entry: TrialInfo) -> None:
        """Add a trial to the run. It is queued unless the folder has its result."""
        if (trial_id := entry.trial_id) in self.entries:
            return
        self.entries[trial_id] = entry
        self.manifest.trials.append(entry)
        records = self._folder.read_records(self._stored.get(trial_id, {}))
        if own := records.get(self.manifest.scoring):
            self.records[trial_id] = own.brief()
        if not (own and _stands(own, spec)):
            rescoring = Rescoring.best(records.values(), spec.scoring)
            if not rescoring or rescoring.new:
                if rescoring and trial_id in self._retention.had:
                    self.rescorings[trial_id] = rescoring
                    spec = rescoring.spec(spec, self._folder.weights(self.manifest, trial_id))
                self._queue(spec)
                return
            self._store(spec, rescoring.reports(Report()), rescoring.earlier.keep_weights)
        self._standing[trial_id] = spec.model_copy(update={"stopper": None})
        self._retention.ended(entry)

    def _queue(self, spec: TrialSpec) -> None:
        trial_id, folder = spec.trial_id, self._folder
        more: dict[str, object] = {"shared": folder.shared}
        if self._retention.saving(self.entries[trial_id]) != "none":
            more["save_to"] = folder.weights(self.manifest, trial_id)
        if minutes := self._plan.sweep.checkpoint_minutes:
            more["checkpoints"] = (folder.checkpoints(self.manifest, trial_id), 60 * minutes)
        self.open[trial_id] = spec.model_copy(update=more)
        self._waiting.append(trial_id)
        self._branches.add(spec)

    def outcome(self, trial_id: str) -> TrialResult | None:
        record = self.records.get(trial_id)
        # A run that is made only for its weights changes no figure.
        waits = trial_id in self.open and not (record and record.last.status == "done")
        return None if waits else record

    def stream(self, trial_id: str) -> list[Report]:
        return self._folder.record(self.manifest, trial_id).reports

    def take(self) -> TrialSpec | None:
        """The next trial to run, if one can start before others have ended."""
        if not self._waiting:
            return None
        trial_id, shorter = self._branches.lead(self.open[self._waiting[0]])
        for each in (trial_id, *shorter):
            self._waiting.remove(each)
        if shorter:
            self.open[trial_id] = self.open[trial_id].model_copy(update={"branches": shorter})
        return self.open[trial_id]

    def receive(self, trial_id: str, report: Report) -> Report:
        """Take a trial's next report, and return the one to show."""
        self._streams.setdefault(trial_id, []).append(report)
        if not report.status:
            self._waiting.extendleft(self._branches.released(trial_id, report.step or 0))
            return report
        reports, spec = self._streams.pop(trial_id), self.open[trial_id]
        if report.cause == "disk":
            raise WorkError(
                f"a trial found its disk full: {report.error}. {self._folder.MAKE_ROOM}"
            )
        if again := self._again(spec, report):
            self._setbacks.setdefault(trial_id, []).append(str(report.error))
            self.open[trial_id] = again
            self._waiting.appendleft(trial_id)
            smaller = f" with micro_batch {again.layout.micro_batch}" * (report.cause == "memory")
            return Report(error=f"{report.error}; trying again{smaller}")
        rescoring, earlier = self.rescorings.pop(trial_id, None), self.records.get(trial_id)
        keeping = self._retention.saving(self.entries[trial_id])
        if rescoring and report.status == "done":
            reports, keeping = rescoring.reports(report), rescoring.earlier.keep_weights
        # A second run, made only for its weights, must not replace a result with a failure.
        if report.status == "done" or not earlier or earlier.last.status != "done":
            self._store(spec, reports, keeping)
        del self.open[trial_id]
        self._waiting.extendleft(self._branches.released(trial_id, math.inf))
        self._branches.drop(trial_id)
        self._retention.ended(self.entries[trial_id])
        self._advance()
        self._standing.clear()
        self._retention.prune(self.manifest)
        if time.monotonic() > self._manifest_due:
            self.write_manifest()
        return reports[-1]

    def _again(self, spec: TrialSpec, report: Report) -> TrialSpec | None:
        """The trial's next try, where its failure was none of its own making."""
        if report.cause == "lost":
            self._losses[spec.trial_id] += 1
            return spec if self._losses[spec.trial_id] <= _RETRIES else None
        if report.cause == "memory" and (rows := spec.layout.micro_batch) != 1:
            fewer = {"micro_batch": rows // 2 if rows else _FIRST_MICRO_BATCH}
            return spec.model_copy(update={"layout": spec.layout.model_copy(update=fewer)})
        return None

    def _store(self, spec: TrialSpec, reports: list[Report], keeping: KeepWeights) -> None:
        scoring = self._plan.beds[0].scoring
        record = TrialResult(
            entry=self.entries[spec.trial_id],
            keep_weights=keeping,
            scorers=scoring.signatures,
            intervals=scoring.intervals,
            stopper=spec.stopper.signature if spec.stopper else None,
            setbacks=self._setbacks.pop(spec.trial_id, []),
            reports=reports,
        )
        self._folder.write_record(self.manifest, record)
        self.records[spec.trial_id] = record.brief()

    def _advance(self) -> None:
        for study in self._studies:
            proposed = self._proposed.setdefault(study.key, [])
            study.advance(proposed)
            if proposed:
                self.manifest.searches[study.key] = proposed
        self.manifest.unasked = sum(study.unasked for study in self._studies)

    def write_manifest(self) -> None:
        """A long sweep spends at most a hundredth of the driver's time on this."""
        started = time.monotonic()
        self._folder.write_manifest(self.manifest)
        self._manifest_due = started + 100 * (time.monotonic() - started)

    def prune_weights(self) -> None:
        self._retention.prune(self.manifest)


def _stands(record: TrialResult, spec: TrialSpec) -> bool:
    if record.last.status == "pruned":
        return spec.stopper is not None and record.stopper == spec.stopper.signature
    return record.last.status != "failed"
