"""Carries out a plan in a run folder: runs the missing trials, stores them and exports."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import closing, nullcontext, suppress
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import pandas as pd

from lacuna.common.cache import holding_cache
from lacuna.common.errors import InputError, WorkError
from lacuna.common.files import private_files
from lacuna.distributed.launch import launch
from orchestrator.config.spec import Placement, present_key
from orchestrator.planning import estimates
from orchestrator.planning.hardware import Node, format_bytes, this_machine
from orchestrator.planning.placement import (
    concurrent_trials,
    memory_warning,
    place,
    with_idle_cores,
)
from orchestrator.planning.planner import Plan
from orchestrator.planning.sweep_testbed import SweepTestbed
from orchestrator.process import import_training
from orchestrator.progress.console import make_console, print_note, printable
from orchestrator.progress.labels import format_time_left
from orchestrator.progress.live import Monitor
from orchestrator.progress.log import log_to
from orchestrator.progress.summary import print_summary
from orchestrator.progress.tensorboard import TensorBoardWriter
from orchestrator.ray_tune.startup import ray_cluster
from orchestrator.reporting.exports import export, export_tables
from orchestrator.reporting.report_data import ReportData
from orchestrator.results.pareto import worth_keeping
from orchestrator.results.records import Report
from orchestrator.scheduling.scheduler import TrialScheduler
from orchestrator.scheduling.supervisor import Supervisor
from orchestrator.scheduling.time_left import time_left
from orchestrator.storage.activity import Announcer
from orchestrator.storage.folders import Location
from orchestrator.storage.paths import without_absolute_paths
from orchestrator.storage.run_folder import LOG, TRIALS, RunFolder
from orchestrator.storage.stored_secrets import records_with_secrets
from orchestrator.storage.trial_logs import TrialLogs
from orchestrator.trial.worker import TrialWorker, failure_report

if TYPE_CHECKING:
    from orchestrator.ray_tune.cluster import Cluster

Runner: TypeAlias = "Cluster | _LocalRunner"
logger = logging.getLogger(__name__)


def run_plan(
    plan: Plan, out: Location, address: str | None = None, *, views: bool = False
) -> pd.DataFrame:
    """Run the trials of `plan` that `out` does not hold yet, and return all of its results."""
    console, is_sweep = make_console(), plan.manifest.command == "sweep"
    for package in ("ray", "plotly"):  # else the report would fail after all of the training
        if is_sweep and not find_spec(package):
            raise ModuleNotFoundError(f"No module named {package!r}", name=package)
    scheduler, results = run_trials(plan, RunFolder(out, print_note), address, views=views)
    print_summary(console, scheduler.manifest, results)
    spare = scheduler.retention.stored - set(results.loc[worth_keeping(results), "trial_id"])
    if spare and plan.sweep.keep_weights == "front":
        print_note(f"earlier weights off the front stay until `lacuna clean`: {len(spare)}")
    if scheduler.pending:
        cause = "was drained" if scheduler.queue.draining else "has reached its limit of trials"
        left = format_time_left(scheduler.manifest.time_left)
        console.print(f"\nThe sweep {cause}, and resumes when it is run again. Time left: {left}.")
    files = "results.parquet, steps.parquet, people.parquet, tests.parquet"
    files += ", report.html, pareto.*, comparison.*" if is_sweep else ""
    console.print(printable(f"\nIn {out}: {files}"), soft_wrap=True)
    return results


def run_trials(
    plan: Plan, folder: RunFolder, address: str | None, *, views: bool = False, quiet: bool = False
) -> tuple[TrialScheduler, pd.DataFrame]:
    """Run the missing trials and write the tables. `quiet` leaves out the notes on the folder."""
    shown = plan.sweep.show_secrets and plan.has_real_people
    cached = any(testbed.is_cached for testbed in plan.testbeds)
    with (
        private_files(shown),
        holding_cache() if cached else nullcontext(),
        folder.claim(plan.manifest, present_key),
        log_to(folder.path / LOG, partial(without_absolute_paths, root=folder.root)),
    ):
        logger.info("%s, with %s", plan.source, plan.manifest.versions)
        scheduler = TrialScheduler(plan, folder)
        folder.write_sources(scheduler.sources.folder, scheduler.sources.files)
        if plan.has_real_people:
            (folder.path / TRIALS).mkdir(exist_ok=True)
            folder.close_to_others()
        if not quiet:
            for note in _notes(plan, scheduler, folder):
                print_note(note)
        if scheduler.pending:
            _check_disk(plan, scheduler, folder)
            count = min(scheduler.to_run, plan.max_trials or scheduler.to_run)
            starting = f"Starting {count} of {scheduler.manifest.expected} trials"
            print(printable(starting if quiet else f"{starting} in {folder}"), flush=True)
            machines = nullcontext(_LocalRunner()) if plan.without_ray else ray_cluster(address)
            with Announcer(folder) as announcer, machines as runner:
                _run_pending(plan, scheduler, folder, runner, announcer)
        scheduler.retention.prune(scheduler.manifest)
        results = _export(plan, folder, scheduler, partial(export, views=views))
    return scheduler, results


def _run_pending(
    plan: Plan, scheduler: TrialScheduler, folder: RunFolder, runner: Runner, announcer: Announcer
) -> None:
    nodes = runner.nodes()
    for testbed in plan.testbeds:
        placement = _place(plan, testbed, runner, nodes, scheduler.to_run)
        logger.info("%s: %s, on %s", testbed.label, placement, nodes)
        scheduler.placements[testbed.label] = placement
        if not plan.without_ray:
            scheduler.at_once[testbed.label] = concurrent_trials(testbed, placement, nodes)
    scheduler.write_manifest()
    if plan.sweep.keep_weights != "none":
        runner.check_sharing(folder)
    monitor = Monitor(make_console(), scheduler.manifest, scheduler.results, len(scheduler.pending))
    try:
        with closing(TensorBoardWriter(folder)) as tensorboard, monitor:
            listeners = [tensorboard.write] if plan.sweep.tracks("tensorboard") else []
            runner.run(
                plan, Supervisor(scheduler, announcer, monitor, TrialLogs(folder), listeners)
            )
    except BaseException:
        with suppress(OSError, WorkError):  # the tables may fail for the same reason
            _export(plan, folder, scheduler, export_tables)
        raise


def _notes(plan: Plan, scheduler: TrialScheduler, folder: RunFolder) -> Iterator[str]:
    manifest = scheduler.manifest
    yield from plan.warnings
    if plan.has_real_people:
        shown = plan.sweep.show_secrets or records_with_secrets(folder, plan.manifest)
        held = f"{'the records, and ' if shown else ''}any weights and checkpoints in {folder}"
        yield f"{held} may hold real people's data; `lacuna clean --all` removes that"
    if not manifest.unasked and (others := len(folder.record_files().keys() - scheduler.trials)):
        yield f"stored trials that are no longer asked for stay in trials/: {others}"
    if reused := scheduler.reused:
        yield f"{reused} of {manifest.expected} trials are already in {folder}"
    if scheduler.outdated:
        yield f"no_trace verdicts of an older protocol are audited again: {scheduler.outdated}"
    if rescored := sum(bool(trial.rescoring) for trial in scheduler.pending.values()):
        yield f"{rescored} trials are scored from their kept weights, without training"


def _check_disk(plan: Plan, scheduler: TrialScheduler, folder: RunFolder) -> None:
    if plan.sweep.keep_weights != "all":
        return
    sizes = {testbed.label: estimates.weights_size(testbed) for testbed in plan.testbeds}
    trials = map(scheduler.trials.__getitem__, scheduler.pending)
    need = sum(sizes[t.testbed] for t in trials if scheduler.retention.saving(t) == "all")
    if not plan.has_finals:
        need += scheduler.manifest.unasked * min(sizes.values())
    if need > (free := folder.free_space()):
        cause = f"the weights need {format_bytes(need)}, but {folder} has {format_bytes(free)} free"
        raise InputError(f"{plan.source}: keep_weights: {cause}")


def _place(
    plan: Plan, testbed: SweepTestbed, runner: Runner, nodes: list[Node], trials: int
) -> Placement:
    if plan.without_ray:
        placement, trials = Placement(testbed.use.layout, float(bool(nodes[0].gpus))), 1
    else:
        placement = place(testbed, nodes, plan.source, runner.where)
        if testbed.use.auto or placement.layout != testbed.use.layout:
            print_note(f"{testbed.label}: auto chose {placement}")
        if warning := memory_warning(testbed, placement, nodes):
            print_note(warning)
    if runner.private:
        return with_idle_cores(testbed, placement, nodes[0], trials)
    return replace(placement, shares_cores=bool(placement.gpus))


def _export(
    plan: Plan,
    folder: RunFolder,
    scheduler: TrialScheduler,
    write: Callable[[Path, ReportData], None],
) -> pd.DataFrame:
    scheduler.manifest.time_left = time_left(scheduler) if scheduler.pending else None
    scheduler.write_manifest()
    records, shown = folder.records(scheduler.manifest), plan.sweep.show_secrets
    data = ReportData.of(scheduler.manifest, records, show_secrets=shown)
    with folder.exporting() as path:
        write(path, data)
    return data.results


class _LocalRunner:
    """Stands in for a `Cluster`, and runs trials one after another without Ray."""

    where = "this machine"
    private = True

    def nodes(self) -> list[Node]:
        return [this_machine()]

    def check_sharing(self, folder: RunFolder) -> None:
        pass

    def run(self, plan: Plan, supervisor: Supervisor) -> None:
        worker, scheduler = TrialWorker(), supervisor.scheduler
        import_training()

        def emit(trial_id: str, report: Report) -> None:
            if trial_id in scheduler.queue.running:  # it may have been cancelled
                supervisor.receive(trial_id, report)
                supervisor.attend()

        while attempt := scheduler.next_attempt():
            started, trial_id = time.monotonic(), attempt.trial_id
            scheduler.queue.start(trial_id)
            work = partial(worker.run, attempt, log=supervisor.logs.writer(trial_id))
            try:
                launch(work, attempt.placement.layout.ranks, partial(emit, trial_id))
            except Exception as error:
                if trial_id not in scheduler.queue.running:  # it had ended before the error
                    raise
                emit(trial_id, failure_report(error, time.monotonic() - started))
