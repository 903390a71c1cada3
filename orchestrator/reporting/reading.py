"""Reads run folders into a report, and writes it, for the commands and for Python alike."""

import shutil
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from lacuna.common.errors import InputError, KeyName
from lacuna.common.files import claim_output
from orchestrator.progress.console import print_note
from orchestrator.reporting.against_baseline import BaselineComparison
from orchestrator.reporting.exports import export
from orchestrator.reporting.merging import merged
from orchestrator.reporting.presentation import Presentation
from orchestrator.reporting.report_data import ReportData
from orchestrator.results.pareto import Goal
from orchestrator.storage.run_folder import SOURCES, RunFolder


@dataclass(frozen=True)
class ReportRequest:
    """The run folders to report on, the goal to judge them by, and where to write."""

    stored: Sequence[RunFolder]
    at: KeyName
    """Says what errors call a key: a flag, or an argument of a function."""
    out: Path | None = None
    objectives: Sequence[str] | None = None
    require: Mapping[str, float] | None = None
    steps: bool = False
    show_secrets: bool = False
    look: Presentation = Presentation()  # noqa: RUF009 (it is frozen)

    @property
    def place(self) -> str:
        return str(self.out or self.stored[0])

    @cached_property
    def data(self) -> ReportData:
        manifest, records = merged(self.stored, print_note, self.out and self.out.resolve())
        goal = Goal.of_run(manifest)
        if self.objectives is not None:
            goal = replace(goal, objectives=list(self.objectives))
        if self.require is not None:
            goal = replace(goal, require=dict(self.require), if_measured=[])
        if self.objectives is not None or self.require is not None or len(self.stored) > 1:
            goal.check(self.at)
        manifest = manifest.model_copy(update=vars(goal))
        data = ReportData.of(
            manifest, records, with_steps=self.steps, show_secrets=self.show_secrets
        )
        testbeds = {testbed for _, testbed, _ in data.panels}
        methods = {label for testbed in testbeds for label in data.planned_labels(testbed)}
        self.look.check(methods, testbeds, goal.metrics, self.at)
        return replace(data, look=self.look)

    def comparison(
        self, baseline: str | None, metrics: Sequence[str] | None, budget: int | None
    ) -> BaselineComparison:
        if self.data.manifest.command != "sweep" or not len(self.data.results):
            cause = "a comparison needs a sweep's finished trials, or several runs"
            raise InputError(f"{self.stored[0]}: {cause}")
        return BaselineComparison.of(self.data, baseline, metrics, budget, self.at)

    def write(self, against: BaselineComparison | None = None) -> None:
        """Write the report. In a folder of its own, it also gets the plugins that it names."""
        if len(self.stored) > 1 and not self.out:
            cause = "a report on several run folders needs a folder of its own"
            raise InputError(f"{self.at('out')}: {cause}")
        data = self.data
        if self.show_secrets and data.masked:
            again = f"run them again with {self.at('show_secrets')}"
            print_note(f"these trials were stored without secrets; {again}")
        elif data.holds_secrets:
            print_note(f"the report in {self.place} holds real people's data; only you can read it")
        with self._destination() as path:
            export(path, data, against, views=True)
            for folder in self.stored:
                copy_sources(folder, path)

    def _destination(self) -> AbstractContextManager[Path]:
        """Return the one run folder, or else `out`, which must be new or hold an earlier report."""
        first, out = self.stored[0], self.out
        if not out or (len(self.stored) == 1 and out.resolve() == first.path.resolve()):
            return first.exporting()
        return claim_output(out, self.at("out"), ".report")


def copy_sources(folder: RunFolder, out: Path) -> None:
    """Copy the sweep file and the plugins of a run folder's latest command, if it has them."""
    if sweep_file := folder.read_manifest().sweep_file:
        name = Path(SOURCES, Path(sweep_file).parent.name)
        if (folder.path / name).is_dir() and not (out / name).exists():
            shutil.copytree(folder.path / name, out / name)
