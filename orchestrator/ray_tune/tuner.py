"""The driver's side of Ray Tune: one Tune trial for each try of a trial."""

import logging
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.air._internal import usage

from lacuna.common.errors import WorkError
from orchestrator.planning.hardware import max_ranks
from orchestrator.planning.planner import Plan
from orchestrator.ray_tune.cluster import node_of, running_nodes
from orchestrator.ray_tune.tracking import Trackers
from orchestrator.ray_tune.workers import FirstRank
from orchestrator.results.records import Report
from orchestrator.scheduling.dispatcher import TrialDispatcher

_LEAST_START_S = 600
"""For a worker's imports, before it can give any sign of life."""
_WATCH_S = 1.0


class _Abort(BaseException):
    """Gets an error past Tune, which would blame a trial for it and wait for the others."""


class _Supply(tune.search.Searcher):
    def __init__(self, dispatcher: TrialDispatcher) -> None:
        super().__init__()
        self._dispatcher = dispatcher

    def suggest(self, trial_id: str) -> Any:
        if not (spec := self._dispatcher.take()):
            return self.FINISHED if self._dispatcher.finished else None
        keys = {"id": spec.trial_id, "ranks": spec.layout.ranks, "gpus": spec.gpus}
        keys |= {"cpus": spec.threads or 1, "one_node": spec.one_node}
        return {**keys, "spec": spec.model_dump_json()}

    def on_trial_complete(self, *_: Any, **__: Any) -> None:
        pass

    def save(self, checkpoint_path: str) -> None:
        pass

    def __reduce__(self) -> tuple[Any, ...]:
        return tune.search.Searcher, ()  # Tune pickles it, for a restore that we never make


@dataclass
class _Watch:
    deadline: float
    hung: bool = False


class _Relay(tune.Callback):
    """Passes on the reports that reach Tune, and ends the streams of dead and silent workers."""

    def __init__(self, dispatcher: TrialDispatcher, trackers: Trackers, patience: float) -> None:
        self._dispatcher, self._trackers, self._patience = dispatcher, trackers, patience
        self._watched: dict[Any, _Watch] = {}
        self._ended: set[str] = set()
        self._looked = self._had_room = time.monotonic()

    def __reduce__(self) -> tuple[Any, ...]:
        return tune.Callback, ()

    def _pass_on(self, trial: Any, report: Report) -> None:
        if trial.trial_id in self._ended:
            return
        if report.status:
            self._ended.add(trial.trial_id)
            self._watched.pop(trial, None)
        try:
            self._dispatcher.receive(trial.config["id"], report)
            self._trackers.report(trial, self._dispatcher.entry(trial.config["id"]), report)
        except Exception as error:
            raise _Abort from error

    def on_trial_start(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        self._watched[trial] = _Watch(time.monotonic() + max(self._patience, _LEAST_START_S))

    def on_trial_result(
        self, iteration: int, trials: Any, trial: Any, result: Any, **_: Any
    ) -> None:
        if watch := self._watched.get(trial):
            watch.deadline = time.monotonic() + self._patience
        result.pop("config", None)  # Tune would keep both for good
        if report := result.pop("report"):
            self._pass_on(trial, Report.model_validate_json(report))

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        trace = str(trial.get_error() or "")
        report = Report(status="failed", error="its worker died", trace=trace, cause="lost")
        if trial in self._watched and self._watched[trial].hung:
            report.error = f"it hung, with no progress for hang_minutes ({self._patience / 60:g})"
        elif "OutOfMemoryError" in trace:
            report.error, report.cause = "its node ran out of memory", "memory"
        self._pass_on(trial, report)

    def on_step_end(self, iteration: int, trials: Any, **_: Any) -> None:
        now = time.monotonic()
        if (gap := now - self._looked) < _WATCH_S:
            return
        self._looked = now
        # Tune goes through its whole list at every step, and would slow down as that grows.
        trials[:] = [trial for trial in trials if not trial.is_finished()]
        for trial, watch in self._watched.items():
            if gap > 2 * _WATCH_S:  # we were away ourselves, and its signs may be waiting
                watch.deadline += gap
            elif now > watch.deadline and not watch.hung:
                watch.hung = True
                ray.kill(trial.temporary_state.ray_actor)
        if self._watched or not trials or _has_room(trials):
            self._had_room = now
        elif now - self._had_room > self._patience:
            raise _Abort from WorkError(
                f"for hang_minutes ({self._patience / 60:g}), too few nodes have been up for the "
                "next trial; the same command resumes"
            )


def _has_room(trials: Any) -> bool:
    """Whether some trial could start, if the nodes had no other work."""
    nodes = [node_of(node["Resources"]) for node in running_nodes()]
    return any(each.config["ranks"] <= max_ranks(nodes, each.config["gpus"]) for each in trials)


def run_trials(dispatcher: TrialDispatcher, plan: Plan, scratch: Path, *, private: bool) -> None:
    """Run trials until the feed has finished."""
    # Failures are recorded and summarised by us, and Ray's logs would break the live table.
    for name in ("ray", "ray.tune"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    # For usage statistics that are off, Tune would spend seconds importing MLflow and W&B.
    usage.tag_callbacks = lambda _: False
    patience = 60 * plan.sweep.hang_minutes
    trackers = Trackers(plan.sweep, plan.manifest.name, plan.source)
    tuner = tune.Tuner(
        FirstRank,
        param_space={
            "scratch": str(scratch) if private else None,
            "driver": ray.get_runtime_context().get_node_id(),
            "pulse_s": min(10, patience / 4),
        },
        tune_config=tune.TuneConfig(
            search_alg=_Supply(dispatcher),
            num_samples=-1,
            reuse_actors=True,
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            name="trials",
            storage_path=str(scratch / "tune"),
            callbacks=[_Relay(dispatcher, trackers, patience)],
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            verbose=0,
        ),
    )
    try:
        tuner.fit()
    except _Abort as abort:
        raise abort.__cause__ or abort from None
    trackers.close()
    if not dispatcher.finished:
        raise WorkError("Ray Tune stopped with trials left; run the command again")
