"""Connects the scheduler and the live output to whatever runs the trials."""

from dataclasses import dataclass
from typing import Protocol

from orchestrator.planning.hardware import Node
from orchestrator.planning.planner import Plan
from orchestrator.progress.live import Monitor
from orchestrator.progress.tensorboard import TensorBoardWriter
from orchestrator.results.records import Report
from orchestrator.scheduling.scheduler import TrialScheduler
from orchestrator.storage.run_folder import RunFolder


@dataclass(frozen=True)
class TrialDispatcher:
    scheduler: TrialScheduler
    monitor: Monitor
    tensorboard: TensorBoardWriter | None

    def receive(self, trial_id: str, report: Report) -> None:
        shown = self.scheduler.receive(trial_id, report)
        self.monitor.show(trial_id, shown)
        if self.tensorboard:
            self.tensorboard.write(self.scheduler.trials[trial_id], shown)


class Runner(Protocol):
    where: str
    """The name of the runner's machines in error messages."""
    private: bool
    """Whether the runner has one machine, which runs no other trials than ours."""

    def nodes(self) -> list[Node]: ...

    def check_sharing(self, folder: RunFolder) -> None:
        """Raise `InputError` if a machine that runs trials cannot see the folder."""

    def run(self, dispatcher: TrialDispatcher, plan: Plan) -> None:
        """Run attempts until no trial is pending."""
