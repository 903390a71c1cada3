"""The workers' side of Ray Tune: a trainable that is rank 0, and an actor for each other rank.

The actors outlive a trial and keep their process group, because starting one takes longer than a
small trial does.
"""

import os
import queue
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any

import ray
import torch
import torch.distributed as dist
from ray import tune
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from lacuna.common import heartbeat
from lacuna.common.errors import WorkError
from lacuna.distributed import ranks
from lacuna.distributed.gpus import require_gpu
from orchestrator.config.spec import TrialAttempt
from orchestrator.process import import_training
from orchestrator.ray_tune.rendezvous import Rendezvous
from orchestrator.ray_tune.staging import staged
from orchestrator.results.records import Report
from orchestrator.trial.output import Write
from orchestrator.trial.worker import TrialWorker, failure_report

_POLL_S = 0.2
_MOST_PRINTS = 10_000
"""The most prints that a rank holds until they are sent."""

Config = dict[str, Any]
Gpus = tuple[str, list[str]]
"""A rank's node, and the ids of the GPUs that Ray has given it there."""


class Rank:
    """One rank's process. It joins its process group when it gets its first attempt."""

    def __init__(self, rank: int, rendezvous: Rendezvous, store: dist.Store | None = None) -> None:
        self._rank, self._rendezvous, self._store = rank, rendezvous, store
        self._worker = TrialWorker()

    def run(self, config: Config, emit: Callable[[Report], None], log: Write) -> None:
        """Run an attempt. Whatever happens, the last report that is emitted has a status."""
        started = time.monotonic()
        try:
            attempt = TrialAttempt.model_validate_json(config["attempt"])
            if attempt.spec.key != config["key"]:
                node = f"the node {ray.util.get_node_ip_address()}"
                raise WorkError(f"{node} has other code than the driver; see `lacuna doctor`")
            if not dist.is_initialized():
                self._set_up(attempt.placement.gpus)
            attempt = staged(attempt, config["driver"], config["real_testbeds"])
            self._worker.run(attempt, emit, log)
        except BaseException as error:  # a plugin may even call sys.exit
            emit(failure_report(error, time.monotonic() - started))
        # The next attempt's thread may get another heap, which cannot reuse this one's memory.
        ranks.return_freed_memory()

    def last_report(self, config: Config) -> tuple[Report, str]:
        """Run an attempt, and return its last report and the last of what it printed."""
        reports: list[Report] = []
        printed: deque[str] = deque(maxlen=_MOST_PRINTS)
        self.run(config, reports.append, printed.append)
        return reports[-1], "".join(printed)

    def gpus(self) -> Gpus:
        return ray.get_runtime_context().get_node_id(), list(map(str, ray.get_gpu_ids()))

    def share_gpus(self, of_ranks: list[Gpus]) -> None:
        """See the trial's GPUs on this node and no others, so that NCCL can go peer to peer.

        Ray Train shares them too, but in one order. Here a rank's own comes first, so that it is
        the current device in every thread, and even if an import has started CUDA already.
        """
        node, own = of_ranks[self._rank]
        shared = [gpu for other, ids in of_ranks if other == node for gpu in ids]
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(dict.fromkeys(own + shared))

    def sum_ranks(self, gpus: float) -> dict[str, Any]:
        """Join as for an attempt, and add up the ranks, counted from 1, in an all-reduce."""
        self._set_up(gpus)
        total = ranks.all_reduce_sum(torch.tensor(self._rank + 1.0)).item()
        return {"node": ray.util.get_node_ip_address(), "backend": dist.get_backend(), "sum": total}

    def _set_up(self, gpus: float) -> None:
        if gpus:
            claim = f"the node {ray.util.get_node_ip_address()} gave this rank a GPU"
            require_gpu(claim, "`gpus: 0` in the testbed")
        if 0 < gpus < 1:  # Ray does not enforce a fraction of a GPU
            torch.cuda.set_per_process_memory_fraction(gpus)
        import_training()
        ranks.setup_process()
        self._rendezvous.join(self._rank, self._store)


def start_ranks(config: Config) -> tuple[Rank, list[Any]]:
    """Make this actor rank 0, and start the other ranks in the rest of its placement group."""
    rendezvous, store = Rendezvous.open(config["ranks"], config["scratch"])
    first, peers = Rank(0, rendezvous, store), []
    actor = ray.remote(num_cpus=1, num_gpus=config["gpus"])(Rank)
    for rank in range(1, config["ranks"]):
        bundle = PlacementGroupSchedulingStrategy(ray.util.get_current_placement_group(), rank)
        peers.append(actor.options(scheduling_strategy=bundle).remote(rank, rendezvous))
    gpus = [first.gpus(), *ray.get([peer.gpus.remote() for peer in peers])]
    first.share_gpus(gpus)
    ray.get([peer.share_gpus.remote(gpus) for peer in peers])
    return first, peers


class RankZero(tune.Trainable):
    """Runs the attempt in a thread. Each `step` hands Tune a report, a heartbeat or prints."""

    @classmethod
    def default_resource_request(cls, config: Config) -> Any:
        bundle = {"CPU": config["cpus"], **({"GPU": config["gpus"]} if config["gpus"] else {})}
        # PACK is only a preference, under which Ray would spread ranks that could share a node.
        strategy = "STRICT_PACK" if config["one_node"] else "PACK"
        return tune.PlacementGroupFactory([bundle] * config["ranks"], strategy=strategy)

    def setup(self, config: Config) -> None:
        self._rank, self._peers = start_ranks(config)
        self._broken = False
        self._beats = -1
        self.reset_config(config)

    def reset_config(self, new_config: Config) -> bool:
        self._reports: queue.SimpleQueue[Report] = queue.SimpleQueue()
        self._printed: deque[str] = deque(maxlen=_MOST_PRINTS)
        peers = enumerate(self._peers, start=1)
        self._running = {peer.last_report.remote(new_config): rank for rank, peer in peers}
        arguments = (new_config, self._reports.put, self._printed.append)
        threading.Thread(target=self._rank.run, args=arguments, daemon=True).start()
        return True

    def step(self) -> dict[str, Any]:
        if self._broken:
            # Some rank may be stuck in a collective. Only an error makes Tune replace the actors.
            raise RuntimeError("a rank failed")
        report = self._next_report()
        printed = "".join(self._printed.popleft() for _ in range(len(self._printed)))
        result = {"report": None, "printed": printed, "beats": heartbeat.beats()}
        if not report:
            return result
        self._broken = report.status == "failed" and bool(self._peers or report.cause)
        done = bool(report.status) and not self._broken
        return result | {"report": report.model_dump_json(), "done": done}

    def _next_report(self) -> Report | None:
        """Wait for a report, or return None for prints or a heartbeat. A hang never returns."""
        due = time.monotonic() + self.config["heartbeat_s"]
        while True:
            try:
                report = self._reports.get(timeout=_POLL_S)
            except queue.Empty:
                if failure := self._peer_failure(timeout=0):
                    return failure
                if self._printed:
                    return None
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
                report, printed = ray.get(ready[0])
            except ray.exceptions.RayError as error:
                died = f"rank {rank} died"
                return Report(status="failed", error=died, trace=str(error), cause="lost")
            self._printed.append(printed)
            if report.status == "failed":
                return report.model_copy(update={"error": f"rank {rank}: {report.error}"})
        return None

    def cleanup(self) -> None:
        for peer in self._peers:
            ray.kill(peer)
