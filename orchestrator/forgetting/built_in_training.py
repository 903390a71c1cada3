"""Trains by the method `retrain`, as a sweep of one trial that resumes where it was cut off."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lacuna.auditing import protocol
from lacuna.auditing.checkpoint import flat_target
from lacuna.common.errors import Diverged, InputError, WorkError
from lacuna.distributed.launch import check_ranks
from lacuna.methods.retrain import Retrain
from orchestrator.config.spec import Placement
from orchestrator.config.sweep_file import SweepFile
from orchestrator.forgetting.request import ForgetRequest
from orchestrator.planning.hardware import this_machine
from orchestrator.planning.placement import memory_warning
from orchestrator.planning.planner import Plan, Planner
from orchestrator.running import run_trials
from orchestrator.storage.run_folder import RunFolder

# The trial asks the model nothing about the listed people, so its folder never holds their data.
_SWEEP = {
    "scorers": [protocol.UTILITY],
    "objectives": ["documents"],
    "require": {},
    "keep_weights": "all",
    "report_every": 100,
    "checkpoint_minutes": 10,
    "track": [],
}


@dataclass(frozen=True)
class BuiltInTraining:
    plan: Plan
    address: str | None

    @classmethod
    def attempts(cls, request: ForgetRequest) -> Iterator["BuiltInTraining"]:
        """Yield the training at the user's rate, or else at the default and at a third of that."""
        if not request.address:
            check_ranks(request.layout.ranks, request.flag("ranks"))
        use = flat_target(request.inputs, request.source).model_dump(exclude_unset=True)
        use |= request.layout.model_dump(exclude_defaults=True) | {"auto": bool(request.address)}
        for factor in Retrain.space["lr_factor"][: 1 if "lr" in request.params else None]:
            method = {"use": "retrain", "params": request.params | {"lr_factor": factor}}
            keys = _SWEEP | {"testbeds": [use], "methods": [method], "seeds": [request.seed]}
            planner = Planner(SweepFile.parse(keys, request.source), request.source, Path())
            # The notes on the files have been shown as they were read.
            plan = replace(
                planner.plan("run", "retrain"), warnings=[], without_ray=not request.address
            )
            yield cls(plan, request.address)

    @property
    def _params(self) -> dict[str, Any]:
        return next(iter(self.plan.specs.values())).method.params

    @property
    def record(self) -> dict[str, Any]:
        return {"name": "retrain", "command": None, "params": self._params}

    def __str__(self) -> str:
        method = Retrain(**self._params)
        weights = f"LoRA adapters of rank {method.lora}" if method.lora else "all weights"
        rate = method.lr or f"{method.lr_factor:.2g} times one that is scaled to the model"
        length = f"for {method.epochs:g} epochs"
        if method.fitted is not None:
            length = f"until the kept documents are fitted as before, or {length}"
        return (
            f"AdamW on {weights}, in batches of {method.batch_size}, at a rate of {rate}, {length}"
        )

    def check_memory(self) -> None:
        """Refuse a training that cannot fit this machine. On a cluster, the sweep does that."""
        machine, testbed = this_machine(), self.plan.testbeds[0]
        placement = Placement(testbed.use.layout, float(bool(machine.gpus)))
        if not self.address and (warning := memory_warning(testbed, placement, [machine])):
            advice = "try --lora, --ranks with --zero 3, --address, or your own --train"
            raise InputError(f"the training cannot fit: {warning.partition(';')[0]}; {advice}")

    def run(self, folder: Path) -> Path:
        """Train in a run folder, and return the model's folder."""
        stored = RunFolder(folder)
        manifest = run_trials(self.plan, stored, self.address, quiet=True)[0].manifest
        ((trial_id, record),) = stored.records(manifest).items()
        if record.last.status != "done":
            error = Diverged if record.last.status == "diverged" else WorkError
            raise error(f"the training {record.last.status}: {record.last.error}")
        return Path(stored.weights(manifest, trial_id))
