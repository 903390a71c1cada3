"""Carrying out a plan in a run folder: run what is missing, store it, export."""

import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path

import pandas as pd

from lacuna.launch import launch
from orchestrator.console import make_console, print_note, printable
from orchestrator.exports import export
from orchestrator.live import Monitor
from orchestrator.planning import Plan
from orchestrator.records import KeepWeights, Record, Report
from orchestrator.rescoring import Rescoring
from orchestrator.run_folder import RunFolder
from orchestrator.spec import TrialSpec
from orchestrator.summary import print_summary
from orchestrator.tables import results_table
from orchestrator.trial import run_trial
from orchestrator.tuning.embedded import embedded_tune

Receive = Callable[[str, Report], None]
"""Takes a trial's id and its next report."""
Execute = Callable[[Sequence[TrialSpec], Receive], None]


def run_plan(plan: Plan, out: Path) -> pd.DataFrame:
    """Run the trials of `plan` that `out` does not hold yet, and return all of its results."""
    console, index, folder = make_console(), plan.index, RunFolder(out)
    with folder.claim(index):
        run = _Run(plan, folder)
        pending = run.pending()
        notes = list(plan.warnings)
        if others := folder.count_others(index):
            notes.append(f"stored trials that are no longer asked for stay in trials/: {others}")
        if reused := len(plan.specs) - len(pending):
            notes.append(f"{reused} of {len(plan.specs)} trials are already in {out}")
        if rescored := sum(bool(spec.load_from) for spec in pending):
            notes.append(f"{rescored} trials are scored from their kept weights, without training")
        for note in notes:
            print_note(note)
        if pending:
            starting = f"Starting {len(pending)} of {len(plan.specs)} trials in {out}"
            console.print(printable(starting), soft_wrap=True)

        with _executor(plan, pending) as execute:
            folder.write_index(index)
            try:
                if pending:
                    with Monitor(console, index, run.records, len(pending)) as monitor:
                        execute(pending, partial(run.receive, monitor.show))
            finally:
                results = export(out, index, run.records)
        run.drop_weights_off_front(results)
    print_summary(console, index, results)
    made = "results.parquet, steps.parquet, people.parquet"
    made += ", pareto.csv, pareto.png" * (index.command == "sweep")
    console.print(printable(f"\nIn {out}: {made}"), soft_wrap=True)
    return results


def _executor(plan: Plan, pending: Sequence[TrialSpec]) -> AbstractContextManager[Execute]:
    if plan.index.command == "sweep" and pending:
        return embedded_tune(max(spec.layout.ranks for spec in pending), plan.source)
    return nullcontext(_execute_here)


def _execute_here(specs: Sequence[TrialSpec], receive: Receive) -> None:
    for spec in specs:
        started = time.monotonic()
        try:
            launch(partial(run_trial, spec), spec.layout.ranks, partial(receive, spec.trial_id))
        except Exception as error:
            receive(spec.trial_id, Report.of_failure(error, time.monotonic() - started))


class _Run:
    """The records of a plan's trials, kept in step with the run folder."""

    def __init__(self, plan: Plan, folder: RunFolder) -> None:
        self._plan = plan
        self._folder = folder
        self._entries = {entry.trial_id: entry for entry in plan.index.trials}
        self._streams: dict[str, list[Report]] = {}
        self.records = folder.records(plan.index)
        self._had_weights = {
            trial_id for trial_id in plan.specs if folder.weights(plan.index, trial_id).exists()
        }
        self._rescorings: dict[str, Rescoring] = {}
        self._reuse_other_scorings()

    def _reuse_other_scorings(self) -> None:
        """Find the trials that ended under other scorers, and need not train again."""
        specs = self._plan.specs
        unscored = {trial_id for trial_id in specs if not self._has_result(trial_id)}
        for trial_id, records in self._folder.all_records(unscored).items():
            rescoring = Rescoring.best(records, specs[trial_id].scoring)
            if rescoring and not rescoring.new:
                self._store(trial_id, rescoring.reports(Report()), rescoring.earlier.keep_weights)
            elif rescoring and trial_id in self._had_weights:
                self._rescorings[trial_id] = rescoring

    def _has_result(self, trial_id: str) -> bool:
        return trial_id in self.records and self.records[trial_id].last.status != "failed"

    def pending(self) -> list[TrialSpec]:
        """Trials with no record, those that failed, and those whose weights are now wanted."""
        plan = self._plan
        results = results_table(plan.index, self.records).set_index("trial_id")
        kept = {
            "none": results.index[:0],
            "front": results.index[results["on_front"]],
            "all": results.index[results["status"] == "done"],
        }[plan.keep_weights]
        pending = []
        for trial_id, spec in plan.specs.items():
            weights = self._folder.weights(plan.index, trial_id)
            spec = spec.model_copy(update={"shared": self._folder.shared})
            if trial_id in self._rescorings:
                pending.append(self._rescorings[trial_id].spec(spec, weights))
            elif not self._has_result(trial_id) or (
                trial_id in kept and trial_id not in self._had_weights
            ):
                save_to = None if self._keeping(trial_id) == "none" else weights
                pending.append(spec.model_copy(update={"save_to": save_to}))
        return pending

    def _keeping(self, trial_id: str) -> KeepWeights:
        """Why this command saves a trial's weights. Those that it did not save are not its own."""
        return "none" if trial_id in self._had_weights else self._plan.keep_weights

    def receive(self, show: Receive, trial_id: str, report: Report) -> None:
        self._streams.setdefault(trial_id, []).append(report)
        if report.status:
            reports, earlier = self._streams.pop(trial_id), self.records.get(trial_id)
            rescoring, keeping = self._rescorings.get(trial_id), self._keeping(trial_id)
            if rescoring and report.status == "done":
                reports, keeping = rescoring.reports(report), rescoring.earlier.keep_weights
            # A second run, made only for its weights, must not replace a result with a failure.
            if report.status == "done" or not earlier or earlier.last.status != "done":
                self._store(trial_id, reports, keeping)
            report = reports[-1]
        show(trial_id, report)

    def _store(self, trial_id: str, reports: list[Report], keeping: KeepWeights) -> None:
        scoring = self._plan.specs[trial_id].scoring
        self.records[trial_id] = Record(
            entry=self._entries[trial_id],
            keep_weights=keeping,
            scorers=scoring.signatures,
            intervals=scoring.intervals,
            reports=reports,
        )
        self._folder.write_record(self._plan.index, self.records[trial_id])

    def drop_weights_off_front(self, results: pd.DataFrame) -> None:
        """Weights that were saved under `keep_weights: all` stay, whatever a later run says."""
        if self._plan.keep_weights == "front":
            for trial_id in results.loc[~results["on_front"], "trial_id"]:
                if self.records[trial_id].keep_weights == "front":
                    self._folder.drop_weights(self._plan.index, trial_id)
