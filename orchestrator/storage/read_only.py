"""A run folder as a dry run sees it."""

from pathlib import Path

from lacuna.common.errors import InputError
from orchestrator.results.records import RunManifest, TrialResult
from orchestrator.storage.folders import Location
from orchestrator.storage.migrations import KeyOf
from orchestrator.storage.run_folder import RunFolder


class ReadOnlyRunFolder(RunFolder):
    """Changes nothing in the folder. Records that a sweep would write stay in memory."""

    def __init__(self, location: Location, manifest: RunManifest, key_of: KeyOf) -> None:
        super().__init__(location)
        self._written: dict[str, TrialResult] = {}
        self._damaged: set[Path] = set()
        if self.bucket or self.path.is_dir():
            self.check_ownership(manifest, key_of)

    def set_aside(self, path: Path, error: InputError) -> None:
        self._damaged.add(path)

    def stored_manifest(self) -> RunManifest | None:
        return None if self.path / "run.json" in self._damaged else super().stored_manifest()

    def write_record(self, manifest: RunManifest, record: TrialResult) -> None:
        self._written[record.entry.trial_id] = record

    def record(self, manifest: RunManifest, trial_id: str) -> TrialResult:
        return self._written.get(trial_id) or super().record(manifest, trial_id)
