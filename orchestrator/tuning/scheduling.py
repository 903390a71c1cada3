"""The driver's side of Ray Tune: one Tune trial for each spec."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ray import tune

from lacuna.errors import WorkError
from orchestrator.records import Report
from orchestrator.spec import TrialSpec
from orchestrator.tuning.workers import FirstRank


class _Relay(tune.Callback):
    """Passes on the reports that reach Tune, and ends the stream of a trial whose worker died."""

    def __init__(self, receive: Callable[[str, Report], None]) -> None:
        self._receive = receive
        self.ended: set[str] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        return tune.Callback, ()  # Tune pickles its callbacks, for a restore that we never make

    def _pass_on(self, trial: Any, report: Report) -> None:
        trial_id = trial.config["trial"]["id"]
        if trial_id not in self.ended:
            if report.status:
                self.ended.add(trial_id)
            self._receive(trial_id, report)

    def on_trial_result(
        self, iteration: int, trials: Any, trial: Any, result: Any, **_: Any
    ) -> None:
        self._pass_on(trial, Report.model_validate_json(result["report"]))

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        trace = str(trial.get_error() or "")
        error = "its worker process died, which most often means that memory ran out"
        self._pass_on(trial, Report(status="failed", error=error, trace=trace))


def run_trials(
    specs: Sequence[TrialSpec], receive: Callable[[str, Report], None], *, scratch: Path, gpus: bool
) -> None:
    """Run every spec to its end. `receive` gets each report as it arrives."""
    # Failures are recorded and summarised by us, and Ray's logs would break the live table.
    for name in ("ray", "ray.tune"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    trials = [
        {"id": spec.trial_id, "ranks": spec.layout.ranks, "spec": spec.model_dump_json()}
        for spec in specs
    ]
    relay = _Relay(receive)
    tune.Tuner(
        FirstRank,
        param_space={"trial": tune.grid_search(trials), "gpus": gpus, "scratch": str(scratch)},
        tune_config=tune.TuneConfig(
            reuse_actors=True, trial_dirname_creator=lambda trial: trial.trial_id
        ),
        run_config=tune.RunConfig(
            name="trials",
            storage_path=str(scratch / "tune"),
            callbacks=[relay],
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            verbose=0,
        ),
    ).fit()
    if left := len(specs) - len(relay.ended):
        raise WorkError(f"Ray Tune stopped with {left} trials left; run the command again")
