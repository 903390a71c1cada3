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
from orchestrator.progress.tensorboard import Boards
from orchestrator.ray_tune.startup import ray_cluster
from orchestrator.reporting.exports import export, export_tables
from orchestrator.reporting.report_data import Findings
from orchestrator.results.records import Report
from orchestrator.scheduling.dispatcher import Feed, Runner
from orchestrator.scheduling.scheduler import Ledger
from orchestrator.storage.folders import Place
from orchestrator.storage.run_folder import RunFolder
from orchestrator.trial.worker import run_trial


def run_plan(
    plan: Plan, out: Place, address: str | None = None, *, views: bool = False
) -> pd.DataFrame:
    """Run the trials of `plan` that `out` does not hold yet, and return all of its results."""
    console, folder = make_console(), RunFolder(out)
    with folder.claim(plan.index):
        ledger = Ledger(plan, folder)
        index = ledger.index
        for note in _notes(plan, ledger, folder):
            print_note(note)
        _check_disk(plan, ledger, folder)
        if ledger.open:
            count = len(ledger.open) + index.unasked
            starting = f"Starting {count} of {index.expected} trials in {out}"
            console.print(printable(starting), soft_wrap=True)
        with _runner(plan, ledger, address) as runner:
            placements = _place(plan, ledger, runner)
            ledger.write_index()
            if plan.sweep.keep_weights != "none" and ledger.open:
                runner.check_sharing(folder)
            with _exporting_anyway(folder, ledger):
                if ledger.open:
                    boards = Boards(folder) if plan.sweep.tracks("tensorboard") else None
                    with Monitor(console, index, ledger.records, len(ledger.open)) as monitor:
                        runner.run(Feed(ledger, placements, monitor, boards), plan)
        ledger.prune_weights()
        results = _export(folder, ledger, partial(export, views=views))
    print_summary(console, index, results)
    made = "results.parquet, steps.parquet, people.parquet"
    made += ", report.html, pareto.*" * (index.command == "sweep")
    console.print(printable(f"\nIn {out}: {made}"), soft_wrap=True)
    return results


def _notes(plan: Plan, ledger: Ledger, folder: RunFolder) -> Iterator[str]:
    index = ledger.index
    yield from plan.warnings
    if not index.unasked and (others := folder.count_others(index)):
        yield f"stored trials that are no longer asked for stay in trials/: {others}"
    if reused := len(index.trials) - len(ledger.open):
        yield f"{reused} of {index.expected} trials are already in {folder}"
    if rescored := len(ledger.rescorings):
        yield f"{rescored} trials are scored from their kept weights, without training"


def _check_disk(plan: Plan, ledger: Ledger, folder: RunFolder) -> None:
    if plan.sweep.keep_weights == "all" and ledger.open:
        sizes = {bed.testbed.content_hash: estimates.weights_size(bed) for bed in plan.beds}
        need = sum(sizes[spec.testbed_hash] for spec in ledger.open.values() if spec.save_to)
        need += ledger.index.unasked * min(sizes.values()) * (not plan.validates)
        if need > (free := folder.free_space()):
            raise InputError(
                f"{plan.source}: keep_weights: the weights need {size(need)}, "
                f"but {folder} has {size(free)} free"
            )


def _place(plan: Plan, ledger: Ledger, runner: Runner) -> dict[str, Placement]:
    if not ledger.open:
        return {}
    placements, nodes = {}, runner.nodes()
    for bed in plan.beds:
        if plan.index.command == "run":
            placement = Placement(bed.use.layout, float(bool(nodes[0].gpus)))
        else:
            placement = place(bed, nodes, plan.source, runner.where)
            if bed.use.auto or placement.layout != bed.use.layout:
                print_note(f"{bed.label}: auto chose {placement}")
            if warning := too_large(bed, placement, nodes):
                print_note(warning)
        if runner.private:
            trials = len(ledger.open) + ledger.index.unasked
            alone = plan.index.command == "run"
            placement = with_idle_cores(bed, placement, nodes[0], 1 if alone else trials)
        placements[bed.label] = placement
    return placements


def _export(
    folder: RunFolder, ledger: Ledger, write: Callable[[Path, Findings], None]
) -> pd.DataFrame:
    ledger.write_index()
    findings = Findings.of(ledger.index, folder.records(ledger.index))
    write(folder.path, findings)
    folder.publish_exports()
    return findings.results


@contextmanager
def _exporting_anyway(folder: RunFolder, ledger: Ledger) -> Iterator[None]:
    """Write the tables of what has ended, unless that meets the same trouble."""
    try:
        yield
    except BaseException:
        with suppress(OSError, WorkError):
            _export(folder, ledger, export_tables)
        raise


def _runner(plan: Plan, ledger: Ledger, address: str | None) -> AbstractContextManager[Runner]:
    if plan.index.command == "sweep" and ledger.open:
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

    def run(self, feed: Feed, plan: Plan) -> None:
        while spec := feed.take():
            started, receive = time.monotonic(), partial(feed.receive, spec.trial_id)
            try:
                launch(partial(run_trial, spec), spec.layout.ranks, receive)
            except Exception as error:
                if feed.finished:  # the trouble is with storing its result
                    raise
                receive(Report.of_failure(error, time.monotonic() - started))
