"""The workers' side of Ray Tune: a trainable that is rank 0, and an actor for each other rank.

The actors outlive a trial and keep their process group, because starting one takes longer than
a small trial does.
"""

import os
import queue
import threading
import time
from collections.abc import Callable
from typing import Any

import ray
import torch
import torch.distributed as dist
from ray import tune
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from lacuna.common.errors import WorkError
from lacuna.distributed import heartbeat, ranks
from orchestrator.config.spec import TrialSpec
from orchestrator.ray_tune.rendezvous import Rendezvous
from orchestrator.ray_tune.staging import localised
from orchestrator.results.records import Report
from orchestrator.trial.worker import run_trial

_POLL_S = 0.2

Config = dict[str, Any]


def _be_rank(
    rank: int,
    config: Config,
    rendezvous: Rendezvous,
    store: dist.Store | None,
    emit: Callable[[Report], None],
) -> None:
    """Run a trial as one rank. Whatever happens, the last thing emitted has a status."""
    started = time.monotonic()
    try:
        spec = TrialSpec.model_validate_json(config["spec"])
        if spec.trial_id != config["id"]:
            node = ray.util.get_node_ip_address()
            raise WorkError(f"the node {node} has other code than the driver; see `lacuna doctor`")
        if not dist.is_initialized():
            ranks.setup_process()
            _take_gpus(spec.gpus)
            rendezvous.join(rank, store)
        run_trial(localised(spec, config["driver"]), emit)
    except BaseException as error:  # a plugin may even call sys.exit
        emit(Report.of_failure(error, time.monotonic() - started))


def _take_gpus(share: float) -> None:
    """Ray only counts shares. Neither does it hide the GPUs from a worker that asked for none."""
    if not share:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    elif share < 1 and torch.cuda.is_available():
        torch.cuda.set_per_process_memory_fraction(share)


class Peer:
    def run(self, rank: int, config: Config, rendezvous: Rendezvous) -> Report:
        reports: list[Report] = []
        _be_rank(rank, config, rendezvous, None, reports.append)
        return reports[-1]


class FirstRank(tune.Trainable):
    """Runs the trial in a thread. Each `step` hands Tune a report, or else a sign of life."""

    @classmethod
    def default_resource_request(cls, config: Config) -> Any:
        bundle = {"CPU": config["cpus"], **({"GPU": config["gpus"]} if config["gpus"] else {})}
        # PACK is only a preference, under which Ray would spread ranks that could share a node.
        strategy = "STRICT_PACK" if config["one_node"] else "PACK"
        return tune.PlacementGroupFactory([bundle] * config["ranks"], strategy=strategy)

    def setup(self, config: Config) -> None:
        self._rendezvous, self._store = Rendezvous.open(config["ranks"], config["scratch"])
        group = ray.util.get_current_placement_group()
        self._peers = [
            ray.remote(Peer)
            .options(
                num_cpus=1,
                num_gpus=config["gpus"],
                scheduling_strategy=PlacementGroupSchedulingStrategy(group, rank),
            )
            .remote()
            for rank in range(1, config["ranks"])
        ]
        ray.get([peer.__ray_ready__.remote() for peer in self._peers])
        self._broken = False
        self._beats = -1
        self.reset_config(config)

    def reset_config(self, new_config: Config) -> bool:
        self._reports: queue.SimpleQueue[Report] = queue.SimpleQueue()
        self._running = {
            peer.run.remote(rank, new_config, self._rendezvous): rank
            for rank, peer in enumerate(self._peers, start=1)
        }
        arguments = (0, new_config, self._rendezvous, self._store, self._reports.put)
        threading.Thread(target=_be_rank, args=arguments, daemon=True).start()
        return True

    def step(self) -> dict[str, Any]:
        if self._broken:
            # Some rank may be stuck in a collective. Only an error makes Tune replace the actors.
            raise RuntimeError("a rank failed")
        if not (report := self._next_report()):
            return {"report": None}
        self._broken = report.status == "failed" and bool(self._peers or report.cause)
        done = bool(report.status) and not self._broken
        return {"report": report.model_dump_json(), "done": done}

    def _next_report(self) -> Report | None:
        """None says that the trial still makes progress. One that hangs says nothing."""
        due = time.monotonic() + self.config["pulse_s"]
        while True:
            try:
                report = self._reports.get(timeout=_POLL_S)
            except queue.Empty:
                if failure := self._peer_failure(timeout=0):
                    return failure
                if time.monotonic() > due and heartbeat.beats() != self._beats:
                    self._beats = heartbeat.beats()
                    return None
                continue
            if report.status == "failed":  # perhaps only because a peer did
                return (report.cause == "lost" and self._peer_failure(timeout=1)) or report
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
                return Report(
                    status="failed", error=f"rank {rank} died", trace=str(error), cause="lost"
                )
            if report.status == "failed":
                return report.model_copy(update={"error": f"rank {rank}: {report.error}"})
        return None

    def cleanup(self) -> None:
        for peer in self._peers:
            ray.kill(peer)
