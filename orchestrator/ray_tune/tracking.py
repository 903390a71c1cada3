"""Logs metrics to MLflow and Weights & Biases, through Tune's own callbacks."""

import json
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from lacuna.common.errors import InputError, describe
from orchestrator.config.sweep_file import SweepFile
from orchestrator.progress.labels import method_label
from orchestrator.results.records import Report, TrialInfo

_CALLBACKS = {
    "mlflow": ("MLflowLoggerCallback", "experiment_name"),
    "wandb": ("WandbLoggerCallback", "project"),
}


class _NamedTrial:
    """A Tune trial that shows our name and parameters in place of Tune's."""

    def __init__(self, trial: Any, info: TrialInfo) -> None:
        self._trial, self._name = trial, f"{method_label(info)} {info.trial_id}"
        self.config = info.model_dump(exclude={"params"}) | json.loads(info.params)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._trial, name)

    def __str__(self) -> str:
        return self._name


class Trackers:
    """Forwards metrics by training step, without the people's rows or Tune's bookkeeping."""

    def __init__(self, sweep: SweepFile, name: str, source: str) -> None:
        self._callbacks = []
        self._running: dict[Any, _NamedTrial] = {}
        for number, use in enumerate(sweep.track):
            if use.use not in _CALLBACKS:
                continue
            key, (cls, title) = f"{source}: track[{number}]", _CALLBACKS[use.use]
            if not find_spec(use.use):
                advice = f"install lacuna-sweep[{use.use}]"
                raise InputError(f"{key}: {use.use} is not installed; {advice}")
            try:
                make = getattr(import_module(f"ray.air.integrations.{use.use}"), cls)
                self._callbacks.append(make(**{title: name} | use.params))
                self._callbacks[-1].setup()
            except Exception as error:
                raise InputError(f"{key}.params: {describe(error)}") from None

    def report(self, trial: Any, info: TrialInfo, report: Report) -> None:
        if not self._callbacks:
            return
        if trial not in self._running:
            self._running[trial] = _NamedTrial(trial, info)
            for callback in self._callbacks:
                callback.log_trial_start(self._running[trial])
        named = self._running.pop(trial) if report.status else self._running[trial]
        for callback in self._callbacks:
            if report.step is not None:
                result = {**report.metrics, "training_iteration": report.step}
                callback.log_trial_result(report.step, named, result)
            if report.status:
                callback.log_trial_end(named, failed=report.status != "done")

    def close(self) -> None:
        """End the experiment, with the trials that still run as failed."""
        for callback in self._callbacks:
            for named in self._running.values():
                callback.log_trial_end(named, failed=True)
            callback.on_experiment_end(trials=[])
