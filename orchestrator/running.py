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
from orchestrator.planning.placement import memory_warning, place, with_idle_cores
from orchestrator.planning.planner import Plan
from orchestrator.planning.sweep_testbed import SweepTestbed
from orchestrator.process import import_training
from orchestrator.progress.console import make_console, print_note, printable
from orchestrator.progress.live import Monitor
from orchestrator.progress.log import log_to
from orchestrator.progress.summary import print_summary
from orchestrator.progress.tensorboard import TensorBoardWriter
from orchestrator.ray_tune.startup import ray_cluster
from orchestrator.reporting.exports import export, export_tables
from orchestrator.reporting.report_data import ReportData
from orchestrator.results.pareto import worth_keeping
from orchestrator.results.records import Report
from orchestrator.scheduling.scheduler import Receive, TrialScheduler
from orchestrator.storage.folders import Location
from orchestrator.storage.run_folder import LOG, RunFolder
from orchestrator.storage.stored_secrets import records_with_secrets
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
        log_to(folder.path / LOG),
    ):
        if plan.has_real_people:
            folder.close_to_others()
        logger.info("%s in %s, with %s", plan.source, folder, plan.manifest.versions)
        scheduler = TrialScheduler(plan, folder)
        manifest, pending = scheduler.manifest, len(scheduler.pending)
        if not quiet:
            for note in _notes(plan, scheduler, folder):
                print_note(note)
        if pending:
            _check_disk(plan, scheduler, folder)
            starting = f"Starting {pending + manifest.unasked} of {manifest.expected} trials"
            print(printable(starting if quiet else f"{starting} in {folder}"), flush=True)
            machines = nullcontext(_LocalRunner()) if plan.without_ray else ray_cluster(address)
            with machines as runner:
                _run_pending(plan, scheduler, folder, runner)
        scheduler.retention.prune(manifest)
        results = _export(plan, folder, scheduler, partial(export, views=views))
    return scheduler, results


def _run_pending(plan: Plan, scheduler: TrialScheduler, folder: RunFolder, runner: Runner) -> None:
    manifest, pending, nodes = scheduler.manifest, len(scheduler.pending), runner.nodes()
    for testbed in plan.testbeds:
        placement = _place(plan, testbed, runner, nodes, pending + manifest.unasked)
        logger.info("%s: %s, on %s", testbed.label, placement, nodes)
        scheduler.placements[testbed.label] = placement
    scheduler.write_manifest()
    if plan.sweep.keep_weights != "none":
        runner.check_sharing(folder)
    tensorboard = TensorBoardWriter(folder) if plan.sweep.tracks("tensorboard") else None
    monitor = Monitor(make_console(), manifest, scheduler.results, pending)

    def receive(trial_id: str, report: Report) -> None:
        shown = scheduler.receive(trial_id, report)
        monitor.show(trial_id, shown)
        if tensorboard:
            tensorboard.write(scheduler.trials[trial_id], shown)

    try:
        with closing(tensorboard) if tensorboard else nullcontext(), monitor:
            runner.run(plan, scheduler, receive)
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
    if reused := len(manifest.trials) - len(scheduler.pending):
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

    def run(self, plan: Plan, scheduler: TrialScheduler, receive: Receive) -> None:
        worker = TrialWorker()
        import_training()
        while attempt := scheduler.next_attempt():
            started, emit = time.monotonic(), partial(receive, attempt.trial_id)
            try:
                launch(partial(worker.run, attempt), attempt.placement.layout.ranks, emit)
            except Exception as error:
                if not scheduler.pending:  # the error came after the trial had ended
                    raise
                emit(failure_report(error, time.monotonic() - started))
