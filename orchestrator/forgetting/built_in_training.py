"""Trains by the method `retrain`, as a sweep of one trial that resumes where it was cut off."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from lacuna.auditing import protocol
from lacuna.auditing.checkpoint import flat_target
from lacuna.common.errors import Diverged, InputError, WorkError
from lacuna.common.iterables import evenly
from lacuna.distributed import ranks
from lacuna.distributed.launch import check_ranks
from lacuna.methods.retrain import Retrain
from orchestrator.config.spec import Placement
from orchestrator.config.sweep_file import SweepFile
from orchestrator.forgetting.request import ForgetRequest
from orchestrator.planning.hardware import this_machine
from orchestrator.planning.placement import memory_warning
from orchestrator.planning.planner import Plan, Planner
from orchestrator.progress.labels import format_duration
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
_SHARE_OF_PEAK = 0.4
_SAMPLE = 1024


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
            sweep = SweepFile.parse(keys, request.source)
            plan = Planner(sweep, request.source, Path()).plan("run", "retrain")
            # The notes on the files have been shown as they were read.
            yield cls(replace(plan, warnings=[], without_ray=not request.address), request.address)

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
        batches = f"in batches of {method.batch_size}"
        return f"AdamW on {weights}, {batches}, at a rate of {rate}, {length}"

    def describe_time(self) -> str:
        """Estimate the time on this machine, at six operations a weight and token."""
        testbed = self.plan.testbeds[0]
        corpus = testbed.kept_corpus
        sample = evenly(range(len(corpus)), _SAMPLE)
        tokens = len(corpus) * fmean(len(corpus.tokens(number)) for number in sample)
        speed = _SHARE_OF_PEAK * _operations_per_second() * testbed.use.ranks
        duration = format_duration(6 * testbed.manifest.n_params * tokens / speed)
        epoch = f"an epoch has {tokens:,.0f} tokens and takes roughly {duration} here"
        return f"time: {epoch}; it makes at most {self._params['epochs']:g}"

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


def _operations_per_second() -> float:
    size = 1024 if ranks.device() == ranks.CPU else 8192
    matrix, seconds = torch.ones(size, size, dtype=ranks.compute_dtype(), device=ranks.device()), []
    for _ in range(3):
        started = time.perf_counter()
        float((matrix @ matrix)[0, 0])
        seconds.append(time.perf_counter() - started)
    return 2 * size**3 / min(seconds)
