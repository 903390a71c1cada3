"""Tracks the trials of one command: which are stored already, which wait, and how each ends."""

import logging
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial

from lacuna.common.errors import InputError, WorkError
from lacuna.common.parallel import ParallelConfig
from orchestrator.config.pruner import Pruner
from orchestrator.config.spec import Placement, TrialAttempt, TrialSpec, present_key
from orchestrator.planning.planner import Plan
from orchestrator.results.records import KeepWeights, Report, TrialInfo, TrialResult
from orchestrator.scheduling.attempt_queue import AttemptQueue
from orchestrator.scheduling.branching import BranchPlanner, Ends
from orchestrator.scheduling.older_trials import key_in_format_3, migrate_signatures
from orchestrator.scheduling.rescoring import Rescoring
from orchestrator.scheduling.retention import WeightRetention
from orchestrator.search.study import Study
from orchestrator.storage.paths import moved, moved_trial, without_absolute_paths
from orchestrator.storage.run_folder import RunFolder

logger = logging.getLogger(__name__)
_MOST_LOSSES = 2
_FIRST_MICRO_BATCH = 8


@dataclass
class PendingTrial:
    """A trial that waits or runs."""

    spec: TrialSpec
    micro_batch: int | None
    """The micro-batch size of its next attempt."""
    pruner: Pruner | None
    rescoring: Rescoring | None
    reports: list[Report] = field(default_factory=list)
    branches: Ends = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)
    lost_workers: int = 0

    def retry(self, report: Report) -> str | None:
        """Record a failure that was not the trial's fault, and return the message to show."""
        if report.cause == "lost" and self.lost_workers < _MOST_LOSSES:
            self.lost_workers, change = self.lost_workers + 1, ""
        elif report.cause == "memory" and self.micro_batch != 1:
            self.micro_batch = self.micro_batch // 2 if self.micro_batch else _FIRST_MICRO_BATCH
            change = f" with micro_batch {self.micro_batch}"
        else:
            return None
        self.errors.append(str(report.error))
        return f"{report.error}; trying again{change}"


class TrialScheduler:
    """Queues the trials that the run folder lacks, and asks the studies for more as trials end."""

    def __init__(self, plan: Plan, folder: RunFolder) -> None:
        self._plan, self._folder, sweep = plan, folder, plan.sweep
        earlier = folder.stored_manifest()
        self._stored_ids = folder.stored_ids(earlier, present_key)
        empty = {"trials": [], "searches": {}, "code": {}, "stored_ids": self._stored_ids}
        self.sources = plan.sources.stored_in(folder.root)
        self.manifest = moved(plan.manifest.model_copy(update=empty), self.sources.places)
        self.manifest.sweep_file = self.sources.sweep_file
        self.trials: dict[str, TrialInfo] = {}
        self.results: dict[str, TrialResult] = {}
        """Only each trial's final metrics, so that memory does not grow with the sweep."""
        self.pending: dict[str, PendingTrial] = {}
        self.queue = AttemptQueue(self.trials, plan.max_trials)
        self.outdated = 0
        """The number of stored trials whose `no_trace` is from an older protocol."""
        self.placements = {t.label: Placement(t.use.layout) for t in plan.testbeds}
        self.at_once = {testbed.label: 1 for testbed in plan.testbeds}
        """How many trials of each testbed the machines can run at a time."""
        self.retention = WeightRetention(plan, folder, self.results)
        self._branches = BranchPlanner(plan, folder.shared)
        self._stored = folder.record_files()
        self._proposed = dict(earlier.searches) if earlier else {}
        self._reused: dict[str, TrialSpec] = {}
        self._manifest_due = 0.0
        self._studies: list[Study] = []
        configs = plan.studies
        smaller: dict[str, Study] = {}
        if sweep.search.warm_start:
            configs = sorted(configs, key=lambda config: config.testbed.manifest.n_params)
        for config in configs:
            self._studies.append(study := Study(config, self, smaller.get(config.space.key)))
            if earlier and study.key not in self._proposed:
                self._proposed[study.key] = study.points_among(earlier)
            if sweep.search.warm_start:
                smaller[config.space.key] = study
        self._advance()
        for trial_id in self.retention.missing(self.manifest):
            if trial_id not in self.pending:
                self._enqueue(self._reused[trial_id])
        self._reused.clear()
        self._stored_ahead = {study: set(self._stored_among(study)) for study in self._studies}
        """The stored trials that each search will ask for again, once others have ended."""

    def _stored_among(self, study: Study) -> Iterator[str]:
        for spec in study.foreseen(self._proposed[study.key]):
            records = self._records_of(spec).values()
            usable = (record for record in records if record.last.status != "failed")
            if (best := Rescoring.best(usable, self._plan.testbed_of(spec))) and not best.new:
                yield self.id_of(spec)

    def _new_trials_of(self, study: Study) -> int:
        return max(0, study.unasked - len(self._stored_ahead[study] - self.trials.keys()))

    @property
    def to_run(self) -> int:
        """The number of trials that the folder lacks, without those of the best settings."""
        return len(self.pending) + sum(map(self._new_trials_of, self._studies))

    @property
    def reused(self) -> int:
        """The number of trials that the folder holds already."""
        return self.manifest.expected - self.to_run

    @property
    def finals_to_come(self) -> int:
        return sum(study.finals_to_come for study in self._studies)

    @property
    def has_budget_of_time(self) -> bool:
        return any(study.seconds_unspent for study in self._studies)

    def work_left(self) -> Iterator[tuple[TrialInfo, int, float]]:
        """Yield each trial that has yet to end, how many are like it, and their least time."""
        yield from ((self.trials[trial_id], 1, 0) for trial_id in self.pending)
        for study in self._studies:
            if count := self._new_trials_of(study):
                yield study.example, count, study.seconds_unspent
            if study.finals_to_come:
                yield study.example.model_copy(update={"tuning": False}), study.finals_to_come, 0

    def submit(self, spec: TrialSpec, info: TrialInfo, pruner: Pruner | None = None) -> TrialInfo:
        """Add a trial to the run, and return it under the id that it has in the run folder."""
        own = next(
            s for s in spec.repeats() if self.trials.get(self.id_of(s), info).name == info.name
        )
        if (trial_id := self.id_of(own)) not in self.trials:
            info = moved_trial(info.model_copy(update={"trial_id": trial_id}), self.sources.places)
            self._add(own, info, pruner)
        return self.trials[trial_id]

    def _records_of(self, spec: TrialSpec) -> dict[str, TrialResult]:
        files = self._stored.get(self.id_of(spec), {})
        records = self._folder.read_records({k: f for k, f in files.items() if f.exists()})
        for record in records.values():
            migrate_signatures(record, self._plan.testbed_of(spec).scoring.scorers)
        return records

    def _add(self, spec: TrialSpec, info: TrialInfo, pruner: Pruner | None) -> None:
        """Queue a trial, unless the folder has its result."""
        trial_id = info.trial_id
        self.trials[trial_id] = info
        self.manifest.trials.append(info)
        if code := spec.code:
            self.manifest.code[trial_id] = code
        testbed, records = self._plan.testbed_of(spec), self._records_of(spec)
        if stored := records.get(self.manifest.scoring):
            self.results[trial_id] = stored.summary()
        reusable = (record for record in records.values() if _is_reusable(record, pruner))
        rescoring = Rescoring.best(reusable, testbed)
        if not rescoring or rescoring.new:
            self.outdated += bool(rescoring and rescoring.is_outdated)
            if rescoring and self.retention.intact(self.manifest, trial_id):
                return self._enqueue(spec, rescoring=rescoring)
            return self._enqueue(spec, pruner)
        if not stored or not _is_reusable(stored, pruner) or Rescoring(stored, testbed).new:
            self._store(spec, rescoring.reports(Report()), rescoring.earlier.keep_weights, pruner)
        self._reused[trial_id] = spec
        self.retention.ended(info)

    def id_of(self, spec: TrialSpec) -> str:
        """Return the id that a trial has in the run folder."""
        if self._stored and spec.key not in self._stored and spec.key not in self._stored_ids:
            older = key_in_format_3(spec)
            if (older := self._stored_ids.get(older, older)) in self._stored:
                self._stored_ids[spec.key] = older
        return self._stored_ids.get(spec.key, spec.key)

    def _enqueue(
        self, spec: TrialSpec, pruner: Pruner | None = None, rescoring: Rescoring | None = None
    ) -> None:
        trial_id = self.id_of(spec)
        micro_batch = self._plan.testbed_of(spec).use.micro_batch
        self.pending[trial_id] = PendingTrial(spec, micro_batch, pruner, rescoring)
        self.queue.waiting.append(trial_id)
        if not pruner and not rescoring:
            self._branches.add(trial_id, spec)

    def result(self, trial_id: str) -> TrialResult | None:
        """Return a trial's result, or None while it may still change."""
        result = self.results.get(trial_id)
        # A trial that runs again only for its weights keeps its metrics.
        final = trial_id not in self.pending or (result and result.last.status == "done")
        return result if final else None

    def reports(self, trial_id: str) -> list[Report]:
        return self._folder.record(self.manifest, trial_id).reports

    def next_attempt(self) -> TrialAttempt | None:
        """Return the next attempt to run, if one can start before others have ended."""
        if not (first := self.queue.next_in_turn()):
            return None
        trial_id, followers = self._branches.lead(first, self.pending[first].spec)
        self.queue.hand_out(trial_id)
        for follower in followers:
            self.queue.waiting.remove(follower)
        trial, folder = self.pending[trial_id], self._folder
        trial.branches |= {self._branches.branch_of[i]: end for i, end in followers.items()}
        testbed = self._plan.testbed_of(trial.spec)
        placement, weights = self.placements[testbed.label], folder.weights(self.manifest, trial_id)
        layout = ParallelConfig(**dict(placement.layout) | {"micro_batch": trial.micro_batch})
        seconds = 60 * self._plan.sweep.checkpoint_minutes
        logger.info("trial %s: attempt %d on %s", trial_id, len(trial.errors) + 1, placement)
        return testbed.attempt(
            trial.spec,
            trial_id=trial_id,
            placement=replace(placement, layout=layout),
            scoring=trial.rescoring.new_scoring if trial.rescoring else testbed.scoring,
            pruner=trial.pruner,
            checkpoints=(folder.checkpoints(self.manifest, trial_id), seconds) if seconds else None,
            save_to=None if self.retention.saving(self.trials[trial_id]) == "none" else weights,
            save_only_passed=self._plan.sweep.keep_weights == "passed",
            load_from=weights if trial.rescoring else None,
            shared=folder.shared,
            branches=trial.branches,
            branch=self._branches.branch_of.get(trial_id),
            chosen_scale=trial.rescoring.earlier.last.scale if trial.rescoring else None,
        )

    def receive(self, trial_id: str, report: Report) -> Report:
        """Take a trial's next report, and return the report to show."""
        trial = self.pending[trial_id]
        if report.cause != "input":
            self._shorten_paths(report)
        if report.error and not report.status:  # a setback from which the attempt goes on
            logger.info("trial %s: %s", trial_id, report.error)
            trial.errors.append(report.error)
            return report
        report.masked = self._plan.testbed_of(trial.spec).masks  # the worker has seen to that
        trial.reports.append(report)
        if not report.status:
            self.queue.waiting.extendleft(self._branches.released(trial_id, report.step or 0))
            return report
        self.queue.end(trial_id)
        if report.cause == "input":  # it quotes a secret, so it is neither logged nor stored
            raise InputError(f"{self._plan.source}: {report.error}")
        logger.info("trial %s: %s. %s", trial_id, report.status, report.trace or report.error or "")
        if report.cause == "disk":
            raise WorkError(f"a trial found its disk full: {report.error}. {RunFolder.MAKE_ROOM}")
        if message := trial.retry(report):
            logger.info("trial %s: %s", trial_id, message)
            trial.reports = []
            self.queue.waiting.appendleft(trial_id)
            return Report(error=message)
        return self._finish(trial_id, trial)

    def _shorten_paths(self, report: Report) -> None:
        shortened = partial(without_absolute_paths, root=self._folder.root)
        report.error, report.trace = (
            text and shortened(text) for text in (report.error, report.trace)
        )
        report.reasons = {name: shortened(reason) for name, reason in report.reasons.items()}

    def _finish(self, trial_id: str, trial: PendingTrial) -> Report:
        reports, keeping = trial.reports, self.retention.saving(self.trials[trial_id])
        done, earlier = reports[-1].status == "done", self.results.get(trial_id)
        if trial.rescoring and done:
            reports = trial.rescoring.reports(reports[-1])
            keeping = trial.rescoring.earlier.keep_weights
        # A second run, made only for its weights, must not replace a result with a failure.
        if done or not earlier or earlier.last.status != "done":
            self._store(trial.spec, reports, keeping, trial.pruner)
        del self.pending[trial_id]
        self.queue.waiting.extendleft(self._branches.released(trial_id, math.inf))
        self._branches.drop(trial_id, trial.spec)
        self.retention.ended(self.trials[trial_id])
        self._advance()
        self._reused.clear()
        self.retention.prune(self.manifest)
        if time.monotonic() > self._manifest_due:
            self.write_manifest()
        return reports[-1]

    def _store(
        self, spec: TrialSpec, reports: list[Report], keeping: KeepWeights, pruner: Pruner | None
    ) -> None:
        testbed, trial = self._plan.testbed_of(spec), self.pending.get(trial_id := self.id_of(spec))
        result = TrialResult(
            entry=self.trials[trial_id],
            spec=spec.identity,
            keep_weights=keeping,
            scorers=testbed.scoring.signatures,
            intervals=testbed.scoring.intervals,
            absent=testbed.absent(),
            stopper=pruner.signature if pruner else None,
            setbacks=trial.errors if trial else [],
            reports=reports,
        )
        self._folder.write_record(self.manifest, result)
        self.results[trial_id] = result.summary()

    def _advance(self) -> None:
        for study in self._studies:
            study.advance(proposed := self._proposed.setdefault(study.key, []))
            if proposed:
                self.manifest.searches[study.key] = proposed
        self.manifest.unasked = sum(study.unasked for study in self._studies)

    def write_manifest(self) -> None:
        """Write run.json. The next write is delayed, so that this takes 1% of the driver's time."""
        started = time.monotonic()
        self._folder.write_manifest(self.manifest)
        self._manifest_due = started + 100 * (time.monotonic() - started)


def _is_reusable(result: TrialResult, pruner: Pruner | None) -> bool:
    if result.last.status == "pruned":
        return pruner is not None and result.stopper == pruner.signature
    return result.last.status != "failed"
