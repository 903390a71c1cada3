"""Keeps what each trial prints and logs, as trials/TRIAL_ID.log in the run folder."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from orchestrator.storage.paths import without_absolute_paths
from orchestrator.storage.run_folder import TRIALS, RunFolder

_MOST_BYTES = 10 << 20


class TrialLogs:
    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder

    def file(self, trial_id: str) -> Path:
        return self._folder.path / TRIALS / f"{trial_id}.log"

    def writer(self, trial_id: str) -> Callable[[str], None]:
        """Return a function that appends to a trial's log, from any process of this machine."""
        return partial(_append, self.file(trial_id).resolve(), self._folder.root)

    def append(self, trial_id: str, text: str) -> None:
        self.writer(trial_id)(text)

    def publish(self, trial_id: str) -> None:
        if self.file(trial_id).exists():
            self._folder.publish(f"{TRIALS}/{trial_id}.log")

    def trial_ids(self) -> list[str]:
        return sorted(file.stem for file in self._folder.path.glob(f"{TRIALS}/*.log"))

    def remove(self, trial_id: str) -> None:
        self.file(trial_id).unlink()
        if self._folder.bucket:
            self._folder.bucket.remove([f"{TRIALS}/{trial_id}.log"])


def _append(file: Path, root: Path, text: str) -> None:
    """Append to a log. One that grows too long loses its older half."""
    with suppress(OSError):  # the run reports a full disk itself
        file.parent.mkdir(exist_ok=True)
        with file.open("a", encoding="utf-8", errors="backslashreplace") as stream:
            stream.write(without_absolute_paths(text, root))
        if file.stat().st_size > _MOST_BYTES:
            newer = file.read_bytes()[-_MOST_BYTES // 2 :].partition(b"\n")[2]
            file.write_bytes(b"(Earlier lines were dropped.)\n" + newer)
