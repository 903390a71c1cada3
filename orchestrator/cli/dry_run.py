"""Describes what a sweep would need, without running it."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from lacuna.common.errors import InputError
from orchestrator.config.spec import Placement, present_key
from orchestrator.planning import estimates
from orchestrator.planning.hardware import Node, format_bytes, this_machine
from orchestrator.planning.placement import concurrent_trials, memory_warning, place
from orchestrator.planning.planner import Plan
from orchestrator.planning.sweep_testbed import SweepTestbed
from orchestrator.progress.labels import format_time_left
from orchestrator.ray_tune.startup import ray_cluster
from orchestrator.results.records import RunManifest, TrialResult
from orchestrator.scheduling.scheduler import TrialScheduler
from orchestrator.scheduling.time_left import time_left
from orchestrator.storage.folders import Location
from orchestrator.storage.run_folder import RunFolder


class ReadOnlyRunFolder(RunFolder):
    """Changes nothing in the folder. Records that a sweep would write stay in memory."""

    def __init__(self, location: Location, manifest: RunManifest) -> None:
        super().__init__(location)
        self._written: dict[str, TrialResult] = {}
        self._damaged: set[Path] = set()
        if self.bucket or self.path.is_dir():
            self.check_ownership(manifest, present_key)

    def set_aside(self, path: Path, error: InputError) -> None:
        self._damaged.add(path)

    def stored_manifest(self) -> RunManifest | None:
        return None if self.path / "run.json" in self._damaged else super().stored_manifest()

    def write_record(self, manifest: RunManifest, record: TrialResult) -> None:
        self._written[record.entry.trial_id] = record

    def record(self, manifest: RunManifest, trial_id: str) -> TrialResult:
        return self._written.get(trial_id) or super().record(manifest, trial_id)


def dry_run(plan: Plan, out: Location, address: str | None) -> tuple[list[str], dict[str, Any]]:
    """Return what a sweep would need and do in a run folder, as lines and as JSON."""
    scheduler = TrialScheduler(plan, ReadOnlyRunFolder(out, plan.manifest))
    lines = describe(plan, address, scheduler.at_once)
    pending = scheduler.pending.values()
    rescored = sum(bool(trial.rescoring) for trial in pending)
    loaded = sum(trial.spec.method.is_external and not trial.rescoring for trial in pending)
    stored, trained = scheduler.reused, scheduler.to_run - rescored - loaded
    work = f"In {out}: {stored} stored, {rescored} to score again, {trained} to train"
    if loaded:
        work += f", {loaded} from elsewhere to score"
    if scheduler.finals_to_come:
        work += f", and then about {scheduler.finals_to_come} of the best settings"
    left = time_left(scheduler)
    time = f"Time left: {format_time_left(left) if pending else 'none'}"
    if not (left and left.complete):
        time += f"; --max-trials {len(plan.studies)} measures it"
    figures = {
        "name": plan.manifest.name,
        "folder": str(out),
        "trials": scheduler.manifest.expected,
    }
    figures |= {"stored": stored, "to_score": rescored + loaded, "to_train": trained}
    figures |= {"to_confirm": scheduler.finals_to_come, "seconds_left": left and left.seconds}
    return [*lines, time, work], figures | {"description": lines}


def describe(plan: Plan, address: str | None, at_once: dict[str, int] | None = None) -> list[str]:
    """Say how a plan's trials would be placed, and what memory and disk they would need.

    `at_once` gets the number of each testbed's trials that would run at a time.
    """
    at_once = {} if at_once is None else at_once
    if not address:
        return list(_describe(plan, [this_machine()], "this machine", at_once, strict=False))
    with ray_cluster(address) as cluster:
        return list(_describe(plan, cluster.nodes(), cluster.where, at_once, strict=True))


def _describe(
    plan: Plan, nodes: Sequence[Node], where: str, at_once: dict[str, int], *, strict: bool
) -> Iterator[str]:
    """Yield the description. Without `strict`, a layout that does not fit is only a note."""
    counts = {testbed.label: plan.trials_on(testbed) for testbed in plan.testbeds}
    more = ", and then those of the best settings" if plan.has_finals else ""
    minutes, most = plan.sweep.search.minutes, ""
    if minutes:
        most = f"{minutes:g} minutes of trials for each method on each testbed, and at most "
    yield f"{plan.manifest.name}: {most}{sum(counts.values())} trials{more}"
    for testbed in plan.testbeds:
        try:
            placement = place(testbed, nodes, plan.source, where)
            problem = memory_warning(testbed, placement, nodes)
        except InputError as error:
            if strict:
                raise
            placement, problem = Placement(testbed.use.layout, testbed.use.gpus or 0), str(error)
        running = at_once[testbed.label] = concurrent_trials(testbed, placement, nodes)
        count = f"{'at most ' if minutes else ''}{counts[testbed.label]}"
        yield f"  {testbed.label}: {count} trials, {running} at a time; {placement}"
        need = estimates.memory(testbed, placement)
        on_gpu = f"{format_bytes(need.gpu)} on the GPU and " if placement.gpus else ""
        yield f"    memory: about {on_gpu}{format_bytes(need.main)} of main memory for each rank"
        yield f"    disk: about {', '.join(_disk(plan, testbed, counts[testbed.label]))}"
        if problem:
            yield f"    but: {problem}"


def _disk(plan: Plan, testbed: SweepTestbed, trials: int) -> Iterator[str]:
    yield f"{format_bytes(trials * estimates.record_size(testbed))} of results"
    one = estimates.weights_size(testbed)
    if plan.sweep.keep_weights == "all":
        yield f"{format_bytes(trials * one)} of weights"
    if plan.sweep.keep_weights == "front":
        yield f"{format_bytes(one)} of weights for each trial that is running or on a front"
    if plan.sweep.keep_weights == "passed":
        yield f"{format_bytes(one)} of weights for each trial that passes"
    if minutes := plan.sweep.checkpoint_minutes:
        checkpoint = format_bytes(estimates.checkpoint_size(testbed))
        yield f"{checkpoint} while a trial runs past {minutes:g} minutes"
