"""Carrying out a plan in a run folder: run what is missing, store it, export."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path

import pandas as pd

from lacuna.common.errors import InputError, WorkError
from lacuna.distributed.launch import launch
from orchestrator.planning import estimates
from orchestrator.planning.hardware import Node, Placement, size, this_machine
from orchestrator.planning.placement import place, too_large, with_idle_cores
from orchestrator.planning.planner import Plan
from orchestrator.progress.console import make_console, print_note, printable
from orchestrator.progress.live import Monitor
from orchestrator.progress.summary import print_summary
from orchestrator.progress.tensorboard import TensorBoardWriter
from orchestrator.ray_tune.startup import ray_cluster
from orchestrator.reporting.exports import export, export_tables
from orchestrator.reporting.report_data import ReportData
from orchestrator.results.records import Report
from orchestrator.scheduling.dispatcher import Runner, TrialDispatcher
from orchestrator.scheduling.scheduler import TrialScheduler
from orchestrator.storage.folders import Place
from orchestrator.storage.run_folder import RunFolder
from orchestrator.trial.worker import run_trial


def run_plan(
    plan: Plan, out: Place, address: str | None = None, *, views: bool = False
) -> pd.DataFrame:
    """Run the trials of `plan` that `out` does not hold yet, and return all of its results."""
    console, folder = make_console(), RunFolder(out)
    with folder.claim(plan.manifest):
        scheduler = TrialScheduler(plan, folder)
        manifest = scheduler.manifest
        for note in _notes(plan, scheduler, folder):
            print_note(note)
        _check_disk(plan, scheduler, folder)
        if scheduler.open:
            count = len(scheduler.open) + manifest.unasked
            starting = f"Starting {count} of {manifest.expected} trials in {out}"
            console.print(printable(starting), soft_wrap=True)
        with _runner(plan, scheduler, address) as runner:
            placements = _place(plan, scheduler, runner)
            scheduler.write_manifest()
            if plan.sweep.keep_weights != "none" and scheduler.open:
                runner.check_sharing(folder)
            with _exporting_anyway(folder, scheduler):
                if scheduler.open:
                    boards = TensorBoardWriter(folder) if plan.sweep.tracks("tensorboard") else None
                    with Monitor(
                        console, manifest, scheduler.records, len(scheduler.open)
                    ) as monitor:
                        runner.run(TrialDispatcher(scheduler, placements, monitor, boards), plan)
        scheduler.prune_weights()
        results = _export(folder, scheduler, partial(export, views=views))
    print_summary(console, manifest, results)
    made = "results.parquet, steps.parquet, people.parquet"
    made += ", report.html, pareto.*" * (manifest.command == "sweep")
    console.print(printable(f"\nIn {out}: {made}"), soft_wrap=True)
    return results


def _notes(plan: Plan, scheduler: TrialScheduler, folder: RunFolder) -> Iterator[str]:
    manifest = scheduler.manifest
    yield from plan.warnings
    if not manifest.unasked and (others := folder.count_others(manifest)):
        yield f"stored trials that are no longer asked for stay in trials/: {others}"
    if reused := len(manifest.trials) - len(scheduler.open):
        yield f"{reused} of {manifest.expected} trials are already in {folder}"
    if rescored := len(scheduler.rescorings):
        yield f"{rescored} trials are scored from their kept weights, without training"


def _check_disk(plan: Plan, scheduler: TrialScheduler, folder: RunFolder) -> None:
    if plan.sweep.keep_weights == "all" and scheduler.open:
        sizes = {bed.testbed.content_hash: estimates.weights_size(bed) for bed in plan.beds}
        need = sum(sizes[spec.testbed_hash] for spec in scheduler.open.values() if spec.save_to)
        need += scheduler.manifest.unasked * min(sizes.values()) * (not plan.validates)
        if need > (free := folder.free_space()):
            raise InputError(
                f"{plan.source}: keep_weights: the weights need {size(need)}, "
                f"but {folder} has {size(free)} free"
            )


def _place(plan: Plan, scheduler: TrialScheduler, runner: Runner) -> dict[str, Placement]:
    if not scheduler.open:
        return {}
    placements, nodes = {}, runner.nodes()
    for bed in plan.beds:
        if plan.manifest.command == "run":
            placement = Placement(bed.use.layout, float(bool(nodes[0].gpus)))
        else:
            placement = place(bed, nodes, plan.source, runner.where)
            if bed.use.auto or placement.layout != bed.use.layout:
                print_note(f"{bed.label}: auto chose {placement}")
            if warning := too_large(bed, placement, nodes):
                print_note(warning)
        if runner.private:
            trials = len(scheduler.open) + scheduler.manifest.unasked
            alone = plan.manifest.command == "run"
            placement = with_idle_cores(bed, placement, nodes[0], 1 if alone else trials)
        placements[bed.label] = placement
    return placements


def _export(
    folder: RunFolder, scheduler: TrialScheduler, write: Callable[[Path, ReportData], None]
) -> pd.DataFrame:
    scheduler.write_manifest()
    data = ReportData.of(scheduler.manifest, folder.records(scheduler.manifest))
    write(folder.path, data)
    folder.publish_exports()
    return data.results


@contextmanager
def _exporting_anyway(folder: RunFolder, scheduler: TrialScheduler) -> Iterator[None]:
    """Write the tables of what has ended, unless that meets the same trouble."""
    try:
        yield
    except BaseException:
        with suppress(OSError, WorkError):
            _export(folder, scheduler, export_tables)
        raise


def _runner(
    plan: Plan, scheduler: TrialScheduler, address: str | None
) -> AbstractContextManager[Runner]:
    if plan.manifest.command == "sweep" and scheduler.open:
        return ray_cluster(address)
    return nullcontext(_Here())


class _Here:
    """Runs trials one after another, without Ray."""

    where = "this machine"
    private = True

    def nodes(self) -> list[Node]:
        return [this_machine()]

    def check_sharing(self, folder: RunFolder) -> None:
        pass

    def run(self, dispatcher: TrialDispatcher, plan: Plan) -> None:
        while spec := dispatcher.take():
            started, receive = time.monotonic(), partial(dispatcher.receive, spec.trial_id)
            try:
                launch(partial(run_trial, spec), spec.layout.ranks, receive)
            except Exception as error:
                if dispatcher.finished:  # the trouble is with storing its result
                    raise
                receive(Report.of_failure(error, time.monotonic() - started))
