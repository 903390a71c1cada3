"""Which trials' weights a run folder keeps."""

from collections.abc import Mapping

from orchestrator.results.pareto import Goal, configurations, grouped
from orchestrator.results.records import KeepWeights, RunManifest, TrialInfo, TrialResult
from orchestrator.results.tables import results_table
from orchestrator.storage.run_folder import RunFolder


class WeightRetention:
    """Under `front`, deletes weights as soon as no later trial can bring them onto a front."""

    def __init__(
        self,
        setting: KeepWeights,
        folder: RunFolder,
        manifest: RunManifest,
        records: Mapping[str, TrialResult],
        seeds: int,
    ) -> None:
        self._setting, self._folder = setting, folder
        self._records, self._seeds = records, seeds
        self.had = folder.kept(manifest)
        """The trials whose weights were there before this command."""
        self._undecided: dict[str, TrialInfo] = {}

    def saving(self, entry: TrialInfo) -> KeepWeights:
        """Why this command saves a trial's weights. Those that it did not save are not its own."""
        return "none" if entry.trial_id in self.had or entry.validation else self._setting

    def missing(self, manifest: RunManifest) -> list[str]:
        """The trials that have ended, and have to run again for their weights."""
        if self._setting == "none":
            return []
        results = results_table(manifest, self._records)
        wanted = results["on_front"] if self._setting == "front" else results["status"] == "done"
        ids = results.loc[wanted & ~results["validation"], "trial_id"]
        return [each for each in ids if each not in self.had]

    def ended(self, entry: TrialInfo) -> None:
        if self._setting == "front" and not entry.validation:
            self._undecided[entry.trial_id] = entry

    def prune(self, manifest: RunManifest) -> None:
        """What is beaten stays beaten, so only the front and unfinished seeds are judged."""
        if not self._undecided:
            return
        manifest = manifest.model_copy(update={"trials": list(self._undecided.values())})
        results = results_table(manifest, self._records)
        groups = grouped(results)
        whole = groups["seed"].transform("size") == self._seeds
        table = configurations(results[whole], Goal.of(results))
        beaten = {
            each for ids in table.loc[~table["on_front"], "trial_ids"] for each in ids.split()
        }
        hopeless = set(results.loc[~groups["feasible"].transform("all"), "trial_id"])
        for trial_id in beaten | hopeless:
            # Weights that were saved under `keep_weights: all` stay, whatever a later run says.
            if self._records[trial_id].keep_weights == "front":
                self._folder.drop_weights(manifest, trial_id)
        for trial_id in beaten:
            del self._undecided[trial_id]
