"""Between the ledger and whatever runs its trials."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from orchestrator.config.spec import TrialSpec
from orchestrator.planning.hardware import Node, Placement
from orchestrator.planning.planner import Plan
from orchestrator.progress.live import Monitor
from orchestrator.progress.tensorboard import TensorBoardWriter
from orchestrator.results.records import Report, TrialInfo
from orchestrator.scheduling.scheduler import TrialScheduler
from orchestrator.storage.run_folder import RunFolder


@dataclass(frozen=True)
class TrialDispatcher:
    scheduler: TrialScheduler
    placements: Mapping[str, Placement]
    """By testbed."""
    monitor: Monitor
    boards: TensorBoardWriter | None

    @property
    def finished(self) -> bool:
        return not self.scheduler.open

    def entry(self, trial_id: str) -> TrialInfo:
        return self.scheduler.entries[trial_id]

    def take(self) -> TrialSpec | None:
        spec = self.scheduler.take()
        if not spec or not (placement := self.placements.get(self.entry(spec.trial_id).testbed)):
            return spec
        layout = placement.layout.model_copy(update={"micro_batch": spec.layout.micro_batch})
        keys = {"gpus": placement.gpus, "threads": placement.threads}
        return spec.model_copy(update={"layout": layout, "one_node": placement.one_node, **keys})

    def receive(self, trial_id: str, report: Report) -> None:
        shown = self.scheduler.receive(trial_id, report)
        self.monitor.show(trial_id, shown)
        if self.boards:
            self.boards.write(self.entry(trial_id), shown)


class Runner(Protocol):
    where: str
    """What errors call its machines."""
    private: bool
    """Whether it has one machine, which runs no trials but ours."""

    def nodes(self) -> list[Node]: ...

    def check_sharing(self, folder: RunFolder) -> None:
        """Raise `InputError` if a machine that runs trials cannot see the folder."""

    def run(self, dispatcher: TrialDispatcher, plan: Plan) -> None:
        """Run trials until the feed has finished."""
