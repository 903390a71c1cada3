"""The workers' side of Ray Tune: a trainable that is rank 0, and an actor for each other rank.

The actors outlive a trial and keep their process group, because starting one takes longer than
a small trial does.
"""

import queue
import threading
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ray
import torch.distributed as dist
from ray import tune
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from lacuna import ranks
from orchestrator.records import Report
from orchestrator.spec import TrialSpec
from orchestrator.trial import run_trial

_POLL_S = 0.2


def _be_rank(rank: int, spec: str, rendezvous: Path, emit: Callable[[Report], None]) -> None:
    """Run a trial as one rank. Whatever happens, the last thing emitted has a status."""
    started = time.monotonic()
    try:
        trial = TrialSpec.model_validate_json(spec)
        if not dist.is_initialized():
            ranks.tune_process()
            ranks.join(rank, trial.layout.ranks, rendezvous)
        run_trial(trial, emit)
    except BaseException as error:  # a plugin may even call sys.exit
        emit(Report.of_failure(error, time.monotonic() - started))


class Peer:
    def run(self, rank: int, spec: str, rendezvous: Path) -> Report:
        reports: list[Report] = []
        _be_rank(rank, spec, rendezvous, reports.append)
        return reports[-1]


class FirstRank(tune.Trainable):
    """Runs the trial in a thread, and hands Tune one report for each `step`."""

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> Any:
        bundle = {"CPU": 1, "GPU": 1} if config["gpus"] else {"CPU": 1}
        return tune.PlacementGroupFactory([bundle] * config["trial"]["ranks"], strategy="PACK")

    def setup(self, config: dict[str, Any]) -> None:
        self._rendezvous = Path(config["scratch"]) / f"rendezvous-{uuid.uuid4().hex}"
        group = ray.util.get_current_placement_group()
        self._peers = [
            ray.remote(Peer)
            .options(
                num_cpus=1,
                num_gpus=int(config["gpus"]),
                scheduling_strategy=PlacementGroupSchedulingStrategy(group, rank),
            )
            .remote()
            for rank in range(1, config["trial"]["ranks"])
        ]
        self._broken = False
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        spec = new_config["trial"]["spec"]
        self._reports: queue.SimpleQueue[Report] = queue.SimpleQueue()
        self._running = {
            peer.run.remote(rank, spec, self._rendezvous): rank
            for rank, peer in enumerate(self._peers, start=1)
        }
        arguments = (0, spec, self._rendezvous, self._reports.put)
        threading.Thread(target=_be_rank, args=arguments, daemon=True).start()
        return True

    def step(self) -> dict[str, Any]:
        if self._broken:
            # Some rank may be stuck in a collective. Only an error makes Tune replace the actors.
            raise RuntimeError("a rank failed")
        report = self._next_report()
        self._broken = report.status == "failed" and bool(self._peers)
        figures = {name: value for name, value in report.values.items() if value is not None}
        return {
            **figures,
            "step": report.step,
            "report": report.model_dump_json(),
            "done": bool(report.status) and not self._broken,
        }

    def _next_report(self) -> Report:
        while True:
            try:
                report = self._reports.get(timeout=_POLL_S)
            except queue.Empty:
                if failure := self._peer_failure(timeout=0):
                    return failure
                continue
            if report.status == "failed":  # perhaps only because a peer died
                return self._peer_failure(timeout=1) or report
            if report.status:
                return self._peer_failure(timeout=None) or report
            return report

    def _peer_failure(self, timeout: float | None) -> Report | None:
        while self._running:
            ready, _ = ray.wait(list(self._running), timeout=timeout)
            if not ready:
                break
            rank = self._running.pop(ready[0])
            try:
                report = ray.get(ready[0])
            except ray.exceptions.RayError as error:
                return Report(status="failed", error=f"rank {rank} died", trace=str(error))
            if report.status == "failed":
                return report.model_copy(update={"error": f"rank {rank}: {report.error}"})
        return None

    def cleanup(self) -> None:
        for peer in self._peers:
            ray.kill(peer)
