"""The driver's side of Ray Tune. Each attempt at a trial is one Tune trial."""

import io
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.schedulers import FIFOScheduler

from lacuna.common.errors import WorkError
from orchestrator.planning.hardware import max_ranks
from orchestrator.planning.planner import Plan
from orchestrator.ray_tune import ray_internals
from orchestrator.ray_tune.nodes import node_of, running_nodes
from orchestrator.ray_tune.tracking import Trackers
from orchestrator.ray_tune.workers import RankZero
from orchestrator.results.records import CANCELLED, Report
from orchestrator.scheduling.scheduler import TrialScheduler
from orchestrator.scheduling.supervisor import Supervisor

_STARTUP_S = 600
"""The least time that a worker gets for its imports, before its first heartbeat."""
_CHECK_S = 1.0


class _Abort(BaseException):
    """Carries an error past Tune, which would blame a trial for it and wait for the others."""


@contextmanager
def _aborting() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise _Abort from error


class _AttemptSearcher(tune.search.Searcher):
    def __init__(self, scheduler: TrialScheduler) -> None:
        super().__init__()
        self._scheduler = scheduler

    def suggest(self, trial_id: str) -> Any:
        if not (attempt := self._scheduler.next_attempt()):
            return None if self._scheduler.queue.has_work else self.FINISHED
        placement = attempt.placement
        config: dict[str, Any] = {"ranks": placement.layout.ranks, "gpus": placement.gpus}
        config |= {"cpus": placement.threads or 1, "one_node": placement.one_node}
        config |= {"key": attempt.spec.key}
        return {**config, "id": attempt.trial_id, "attempt": attempt.model_dump_json()}

    def on_trial_complete(self, *_: Any, **__: Any) -> None:
        pass

    def save(self, checkpoint_path: str) -> None:
        pass

    def __reduce__(self) -> tuple[Any, ...]:
        return tune.search.Searcher, ()  # Tune pickles it, but we never restore from that


class _DrainingScheduler(FIFOScheduler):
    """Starts Tune's trials in order. Once the sweep drains, it drops those that still wait."""

    def __init__(self, scheduler: TrialScheduler) -> None:
        super().__init__()
        self._scheduler = scheduler

    def choose_trial_to_run(self, tune_controller: Any) -> Any:
        if self._scheduler.queue.draining:
            waiting = [t for t in tune_controller.get_live_trials() if t.status == t.PENDING]
            with redirect_stdout(io.StringIO()):  # Tune would call each of them completed
                for trial in waiting:
                    tune_controller.stop_trial(trial)
        return super().choose_trial_to_run(tune_controller)

    def __reduce__(self) -> tuple[Any, ...]:
        return FIFOScheduler, ()


class _ReportCallback(tune.Callback):
    """Forwards the reports that reach Tune, and kills the workers of hung or cancelled trials."""

    def __init__(self, supervisor: Supervisor, trackers: Trackers, timeout: float) -> None:
        self._supervisor, self._scheduler = supervisor, supervisor.scheduler
        self._trackers, self._timeout = trackers, timeout
        self._beats: dict[Any, int] = {}
        self._deadlines: dict[Any, float] = {}
        self._hung: set[str] = set()
        self._ended: set[str] = set()
        self._checked = self._had_room = time.monotonic()

    def __reduce__(self) -> tuple[Any, ...]:
        return tune.Callback, ()

    def _forward(self, trial: Any, report: Report) -> None:
        if trial.trial_id in self._ended:
            return
        trial_id = trial.config["id"]
        if report.status:
            self._ended.add(trial.trial_id)
            self._deadlines.pop(trial, None)
            self._beats.pop(trial, None)
        with _aborting():
            if trial_id in self._scheduler.queue.handed_out:
                self._supervisor.receive(trial_id, report)
            self._trackers.report(trial, self._scheduler.trials[trial_id], report)

    def on_trial_start(self, *, trial: Any, **_: Any) -> None:
        self._deadlines[trial] = time.monotonic() + max(self._timeout, _STARTUP_S)
        self._scheduler.queue.start(trial.config["id"])

    def on_trial_result(self, *, trial: Any, result: Any, **_: Any) -> None:
        result.pop("config", None)  # Tune would keep this, the report and the prints in memory
        report, printed = result.pop("report"), result.pop("printed")
        # A trial that only prints makes no progress.
        if trial in self._deadlines and (report or result["beats"] != self._beats.get(trial)):
            self._deadlines[trial] = time.monotonic() + self._timeout
            self._beats[trial] = result["beats"]
        if printed:
            self._supervisor.logs.append(trial.config["id"], printed)
        if report:
            self._forward(trial, Report.model_validate_json(report))

    def on_trial_error(self, *, trial: Any, **_: Any) -> None:
        trace = ray_internals.error_text(trial)
        report = Report(status="failed", error="its worker died", trace=trace, cause="lost")
        if trial.trial_id in self._hung:
            report.error = f"it hung, with no progress for hang_minutes ({self._timeout / 60:g})"
        elif ray_internals.ran_out_of_memory(trial):
            report.error, report.cause = "its node ran out of memory", "memory"
        self._forward(trial, report)

    def on_step_end(self, *, trials: Any, **_: Any) -> None:
        now = time.monotonic()
        if (gap := now - self._checked) < _CHECK_S:
            return
        self._checked = now
        ray_internals.drop_finished(trials)
        with _aborting():
            self._supervisor.attend()
        for trial in [
            t for t in self._deadlines if t.config["id"] not in self._scheduler.queue.running
        ]:
            ray_internals.kill_actor(trial)
            self._forward(trial, Report(status="failed", error=CANCELLED))
        for trial, deadline in self._deadlines.items():
            if gap > 2 * _CHECK_S:  # the driver was blocked, so heartbeats may be unread
                self._deadlines[trial] += gap
            elif now > deadline and trial.trial_id not in self._hung:
                self._hung.add(trial.trial_id)
                ray_internals.kill_actor(trial)
        if self._deadlines or not trials or _has_room(trials):
            self._had_room = now
        elif now - self._had_room > self._timeout:
            raise _Abort from WorkError(
                f"for hang_minutes ({self._timeout / 60:g}), too few nodes have been up for the "
                "next trial; the same command resumes"
            )


def _has_room(trials: Any) -> bool:
    """Return whether some trial could start, if the nodes had no other work."""
    nodes = [node_of(node["Resources"]) for node in running_nodes()]
    return any(trial.config["ranks"] <= max_ranks(nodes, trial.config["gpus"]) for trial in trials)


def run_attempts(plan: Plan, supervisor: Supervisor, scratch: Path, *, private: bool) -> None:
    """Run attempts until the scheduler has no more work."""
    scheduler, timeout = supervisor.scheduler, 60 * plan.sweep.hang_minutes
    trackers = Trackers(plan.sweep, plan.manifest.name, plan.source)
    tuner = tune.Tuner(
        RankZero,
        param_space={
            "scratch": str(scratch) if private else None,
            "driver": ray.get_runtime_context().get_node_id(),
            "real_testbeds": plan.real_testbeds,
            "heartbeat_s": min(10, timeout / 4),
        },
        tune_config=tune.TuneConfig(
            search_alg=_AttemptSearcher(scheduler),
            scheduler=_DrainingScheduler(scheduler),
            num_samples=-1,
            reuse_actors=True,
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            name="trials",
            storage_path=str(scratch / "tune"),
            callbacks=[_ReportCallback(supervisor, trackers, timeout)],
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            verbose=0,
        ),
    )
    # We record and summarise failures ourselves, and Tune's log would break the live table.
    logger = logging.getLogger("ray.tune")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with ray_internals.without_usage_tags(), ray_internals.surviving_memory_kills():
            tuner.fit()
    except _Abort as abort:
        raise abort.__cause__ or abort from None
    finally:
        logger.setLevel(level)
        trackers.close()
    if scheduler.queue.has_work:
        raise WorkError("Ray Tune stopped with trials left; run the command again")
