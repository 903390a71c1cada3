"""The folder of `lacuna forget`. Nothing in it is deleted unless we can prove that we wrote it.

A hidden file lists the attempts, and the SHA-256 of each file before that file is put in place. So
even after a kill, the next call can tell its own files from the user's.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from pydantic import BaseModel

from lacuna.common.errors import InputError
from lacuna.common.files import (
    claim_output,
    drafts_in,
    hash_file,
    read_versioned,
    remove,
    write_text,
)
from lacuna.data.testbed import MODEL

LEDGER, TRAINING = ".lacuna-forget.json", ".lacuna-training"
_LOCK, _FORMAT_VERSION = ".lock", 1


class Attempt(BaseModel):
    date: str
    training: str
    seed: int
    outcome: str
    verdict: str | None = None
    inputs: str = ""
    """A keyed hash of all that the attempt depended on, but for its seed."""


class _Ledger(BaseModel):
    format_version: int = _FORMAT_VERSION
    attempts: list[Attempt] = []
    files: dict[str, str] = {}
    has_model: bool = False


class OutputFolder:
    def __init__(self, path: Path) -> None:
        self.path, self._work = path, path / TRAINING
        self._ledger = _Ledger()
        if (path / LEDGER).is_file():
            self._ledger = _Ledger.model_validate(read_versioned(path / LEDGER, _FORMAT_VERSION))

    @classmethod
    @contextmanager
    def claimed(cls, path: Path) -> Iterator["OutputFolder"]:
        """Lock a folder that is new, or holds only what an attempt without a model has left."""
        cls(path)._own_files()
        with claim_output(path, "--out", None):
            yield cls(path)

    def _own_files(self) -> list[Path]:
        """Return the files of an earlier attempt, and refuse a folder that holds any other."""
        advice = "`lacuna forget` never overwrites, so choose a new folder"
        if self._ledger.has_model or self.path.is_file():
            raise InputError(f"--out: {self.path}: already exists; {advice}")
        ours = [self.path / _LOCK, *drafts_in(self.path, LEDGER)]
        ours += [self.path / LEDGER, self._work] if (self.path / LEDGER).is_file() else []
        tops = [entry for entry in self.path.glob("*") if entry not in ours]
        below = (e for top in tops for e in (top, *(() if top.is_symlink() else top.rglob("*"))))
        files = [entry for entry in below if entry.is_symlink() or not entry.is_dir()]
        for file in files:
            written = self._ledger.files.get(file.relative_to(self.path).as_posix())
            if not (written and not file.is_symlink() and hash_file(file) == written):
                raise InputError(f"--out: {file}: is not from an earlier attempt; {advice}")
        return files

    def start(self) -> None:
        """Remove the evidence of an earlier attempt, so that it never stands beside this one."""
        files = self._own_files()
        remove(*files, *drafts_in(self.path, LEDGER))
        for folder in {file.parent for file in files} - {self.path}:
            folder.rmdir()
        self._store(files={})

    @property
    def attempts(self) -> list[Attempt]:
        return self._ledger.attempts

    def add_attempt(self, training: str, seed: int, inputs: str) -> None:
        """List an attempt before it runs, so that none goes unlisted by being cut off."""
        date = datetime.now(UTC).isoformat(timespec="seconds")
        attempt = Attempt(date=date, training=training, seed=seed, outcome="cut off", inputs=inputs)
        self._store(attempts=[*self.attempts, attempt])

    def end_attempt(self, outcome: str, verdict: str | None = None) -> None:
        self.attempts[-1].outcome, self.attempts[-1].verdict = outcome, verdict
        self._store()

    def has_work(self, name: str) -> bool:
        return (self._work / name).is_dir()

    def work_folder(self, name: str) -> Path:
        """Return a folder that outlasts a kill, so that the same call resumes. Any other goes."""
        remove(*(other for other in self._work.glob("*") if other.name != name))
        (self._work / name).mkdir(parents=True, exist_ok=True)
        return self._work / name

    def drop_work(self) -> None:
        remove(self._work)

    def publish(self, draft: Path) -> None:
        """Move a draft's files into place, with the model before the evidence that speaks of it."""
        files = (file for file in sorted(draft.rglob("*")) if file.is_file())
        self._store(files={file.relative_to(draft).as_posix(): hash_file(file) for file in files})
        has_model = (draft / MODEL).exists()
        entries = sorted(draft.iterdir(), key=lambda e: (e.name != MODEL, e.name == "result.json"))
        for entry in entries:
            if (self.path / entry.name).exists():
                raise InputError(f"--out: {self.path / entry.name}: has been put there meanwhile")
            entry.rename(self.path / entry.name)
        self.drop_work()
        self._store(has_model=has_model)

    def _store(self, **changes: object) -> None:
        self._ledger = self._ledger.model_copy(update=changes)
        write_text(self.path / LEDGER, self._ledger.model_dump_json(indent=2) + "\n")
