"""Decides which trials' weights a run folder keeps."""

from collections.abc import Mapping
from pathlib import Path

from lacuna.common.errors import InputError
from lacuna.modeling.weight_files import TensorFiles
from orchestrator.planning.planner import Plan
from orchestrator.results.pareto import Goal, by_configuration, configurations, worth_keeping
from orchestrator.results.records import KeepWeights, RunManifest, TrialInfo, TrialResult
from orchestrator.results.tables import results_table
from orchestrator.storage.run_folder import RunFolder


class WeightRetention:
    """Under `front`, deletes weights as soon as no later trial can bring them onto a front.

    Weights that have passed the audit always stay.
    """

    def __init__(self, plan: Plan, folder: RunFolder, records: Mapping[str, TrialResult]) -> None:
        self._setting, self._seeds = plan.sweep.keep_weights, len(plan.sweep.seeds)
        self._folder, self._records = folder, records
        self.stored = folder.kept(plan.manifest)
        """The trials whose weights were there before this command."""
        self._undecided: dict[str, TrialInfo] = {}

    def saving(self, trial: TrialInfo) -> KeepWeights:
        """Return the setting under which this command saves a trial's weights, or `none`."""
        return "none" if trial.trial_id in self.stored or trial.tuning else self._setting

    def intact(self, manifest: RunManifest, trial_id: str) -> bool:
        """Return whether a trial's stored weights can be opened, and else set them aside."""
        weights = self._folder.weights(manifest, trial_id)
        if trial_id in self.stored and not self._folder.bucket:
            try:
                TensorFiles(Path(weights))
            except InputError as error:
                self._folder.set_aside(Path(weights), error)
                self.stored.remove(trial_id)
        return trial_id in self.stored

    def missing(self, manifest: RunManifest) -> list[str]:
        """Return the finished trials that must run again because their weights are wanted."""
        if self._setting == "none":
            return []
        results = results_table(manifest, self._records)
        done = results["status"] == "done"
        wanted = {"passed": results["passed"], "front": worth_keeping(results), "all": done}
        ids = results.loc[wanted[self._setting] & ~results["tuning"], "trial_id"]
        return [trial_id for trial_id in ids if trial_id not in self.stored]

    def ended(self, trial: TrialInfo) -> None:
        if self._setting == "front" and not trial.tuning:
            self._undecided[trial.trial_id] = trial

    def prune(self, manifest: RunManifest) -> None:
        """Delete the weights that this command saved of dominated or infeasible trials.

        A dominated trial cannot return to the front, so it is not checked again.
        """
        if not self._undecided:
            return
        manifest = manifest.model_copy(update={"trials": list(self._undecided.values())})
        results = results_table(manifest, self._records)
        groups = by_configuration(results)
        whole = groups["seed"].transform("size") == self._seeds
        table = configurations(results[whole], Goal.of(results))
        dominated = set(" ".join(table.loc[~table["on_front"], "trial_ids"]).split())
        infeasible = set(results.loc[~groups["feasible"].transform("all"), "trial_id"])
        passed = set(results.loc[results["passed"], "trial_id"])
        for trial_id in (dominated | infeasible) - passed:
            if trial_id not in self.stored:  # only `lacuna clean` deletes an earlier command's
                self._folder.drop_weights(manifest, trial_id)
        for trial_id in dominated:
            del self._undecided[trial_id]
