"""The driver's side of Ray Tune. Each attempt at a trial is one Tune trial."""

import logging
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ray
from ray import tune

from lacuna.common.errors import WorkError
from orchestrator.planning.hardware import max_ranks
from orchestrator.planning.planner import Plan
from orchestrator.ray_tune import ray_internals
from orchestrator.ray_tune.nodes import node_of, running_nodes
from orchestrator.ray_tune.tracking import Trackers
from orchestrator.ray_tune.workers import RankZero
from orchestrator.results.records import Report
from orchestrator.scheduling.scheduler import Receive, TrialScheduler

_STARTUP_S = 600
"""The least time that a worker gets for its imports, before its first heartbeat."""
_CHECK_S = 1.0


class _Abort(BaseException):
    """Carries an error past Tune, which would blame a trial for it and wait for the others."""


class _AttemptSearcher(tune.search.Searcher):
    def __init__(self, scheduler: TrialScheduler) -> None:
        super().__init__()
        self._scheduler = scheduler

    def suggest(self, trial_id: str) -> Any:
        if not (attempt := self._scheduler.next_attempt()):
            return None if self._scheduler.pending else self.FINISHED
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


class _ReportCallback(tune.Callback):
    """Forwards the reports that reach Tune, and fails the trials of dead or hung workers."""

    def __init__(self, receive: Callable[[Any, Report], None], timeout: float) -> None:
        self._receive, self._timeout = receive, timeout
        self._deadlines: dict[Any, float] = {}
        self._hung: set[str] = set()
        self._ended: set[str] = set()
        self._checked = self._had_room = time.monotonic()

    def __reduce__(self) -> tuple[Any, ...]:
        return tune.Callback, ()

    def _forward(self, trial: Any, report: Report) -> None:
        if trial.trial_id in self._ended:
            return
        if report.status:
            self._ended.add(trial.trial_id)
            self._deadlines.pop(trial, None)
        try:
            self._receive(trial, report)
        except Exception as error:
            raise _Abort from error

    def on_trial_start(self, *, trial: Any, **_: Any) -> None:
        self._deadlines[trial] = time.monotonic() + max(self._timeout, _STARTUP_S)

    def on_trial_result(self, *, trial: Any, result: Any, **_: Any) -> None:
        if trial in self._deadlines:
            self._deadlines[trial] = time.monotonic() + self._timeout
        result.pop("config", None)  # Tune would keep this and the report in memory
        if report := result.pop("report"):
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


def run_attempts(
    plan: Plan, scheduler: TrialScheduler, receive: Receive, scratch: Path, *, private: bool
) -> None:
    """Run attempts until no trial is pending."""
    timeout = 60 * plan.sweep.hang_minutes
    trackers = Trackers(plan.sweep, plan.manifest.name, plan.source)

    def forward(trial: Any, report: Report) -> None:
        receive(trial.config["id"], report)
        trackers.report(trial, scheduler.trials[trial.config["id"]], report)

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
            num_samples=-1,
            reuse_actors=True,
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            name="trials",
            storage_path=str(scratch / "tune"),
            callbacks=[_ReportCallback(forward, timeout)],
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
    if scheduler.pending:
        raise WorkError("Ray Tune stopped with trials left; run the command again")
