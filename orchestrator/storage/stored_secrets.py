"""Finds and removes real people's data in a run folder's records and log."""

import json
import re
from pathlib import Path

from lacuna.auditing.masking import MASKED, masked_record
from lacuna.common.files import write_text
from orchestrator.results.records import RunManifest, TrialResult
from orchestrator.storage.migrations import with_owners
from orchestrator.storage.run_folder import LOG, RunFolder
from orchestrator.storage.trial_logs import TrialLogs

_TRIAL_ERROR = re.compile(
    r"^(\d{4}-\S+ \S+ orchestrator\S+ trial \w+:)(?! attempt| done).*?(?=^\d{4}-\d\d-\d\d |\Z)",
    re.MULTILINE | re.DOTALL,
)
"""An entry of the log with a trial's error and traceback."""


def records_with_secrets(folder: RunFolder, manifest: RunManifest) -> list[Path]:
    """Return the records that may hold real people's names, values or replies."""

    def is_safe(record: TrialResult) -> bool:
        # The manifest no longer names the testbed of a trial that is no longer asked for.
        ids = {str(row.person).partition("-")[0] for row in record.last.people}
        return record.last.masked or manifest.is_synthetic(record.entry) or ids == {"synthetic"}

    return [file for file, record in folder.intact_records() if not is_safe(record)]


def logs_with_secrets(folder: RunFolder, manifest: RunManifest) -> list[str]:
    """Return the trials whose logs may hold them, as those written under `--show-secrets` do."""
    synthetic = {trial.trial_id for trial in manifest.trials if manifest.is_synthetic(trial)}
    return [trial_id for trial_id in TrialLogs(folder).trial_ids() if trial_id not in synthetic]


def remove_secrets(folder: RunFolder, manifest: RunManifest) -> None:
    """Mask the records, each in its own format, and the log's errors. Remove the trials' logs."""
    for trial_id in logs_with_secrets(folder, manifest):
        TrialLogs(folder).remove(trial_id)
    for file in records_with_secrets(folder, manifest):
        data = with_owners(json.loads(file.read_bytes()))
        write_text(file, json.dumps(masked_record(data)))
        folder.publish(file.relative_to(folder.path).as_posix())
    if (log := folder.path / LOG).is_file():
        write_text(log, _TRIAL_ERROR.sub(rf"\1 {MASKED}\n", log.read_text("utf-8", "replace")))
        folder.publish(LOG)
