"""The run folder, which is the only lasting state of a run. docs/results.md has the format."""

import errno
import math
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from lacuna.common.errors import InputError, WorkError
from lacuna.common.files import atomic, claim, read_versioned
from lacuna.common.lazy import LazyMapping
from orchestrator.results.records import FORMAT_VERSION, RunManifest, TrialResult
from orchestrator.storage import folders
from orchestrator.storage.s3 import Bucket, is_remote

_MANIFEST, LOG = "run.json", "lacuna.log"
DETAILS = "details"
TENSORBOARD = "tensorboard"
_TRIALS, _WEIGHTS, _CHECKPOINTS = "trials", "weights", "checkpoints"
ANALYSIS, FIGURES = "analysis", "figures"
_EXPORTS = (
    *(DETAILS, "results.parquet", "steps.parquet", "people.parquet"),
    *(ANALYSIS, FIGURES, "report.html"),
    *(f"pareto.{kind}" for kind in ("csv", "tex", "png", "svg", "pdf")),
)
_RESERVE_BYTES = 4 << 20
_FULL = (errno.ENOSPC, errno.EDQUOT)
_Stored = TypeVar("_Stored", bound=BaseModel)


class RunFolder:
    """A run folder on a disk or in S3. For S3, `path` is a local copy without the weights."""

    MAKE_ROOM = "Finished trials are stored; make room, and the same command resumes."

    def __init__(self, location: folders.Location) -> None:
        self._name = str(location)
        self.bucket = Bucket(self._name) if is_remote(location) else None
        self._temporary = tempfile.TemporaryDirectory(prefix="lacuna-") if self.bucket else None
        self.path = Path(self._temporary.name if self._temporary else location)
        self._root = folders.absolute(location)
        self._copied = not self.bucket
        self._working = self.path.resolve() / ".working"
        self.shared = self._working / uuid.uuid4().hex
        """A folder for what trials share. It lasts for one command, and so is never stale."""

    def __str__(self) -> str:
        return self._name

    @contextmanager
    def claim(self, manifest: RunManifest) -> Iterator[None]:
        """Lock the folder for one command, unless that would overwrite other work."""
        if "/runtime_resources/working_dir_files/" in self._root:
            raise InputError(
                f"{self}: lies within a Ray job's own folder, which Ray deletes; "
                "choose an --out on a shared disk or in S3"
            )
        busy = f"{self}: another command is running in this folder"
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            held = self.bucket.claim(busy) if self.bucket else claim(self.path, busy)
        except OSError as error:
            raise InputError(f"{self}: cannot be a run folder: {error.strerror}") from None
        with held:
            self._copy_from_bucket()
            if cause := self._conflict(manifest):
                raise InputError(f"{self}: {cause}; choose another --out")
            try:
                self._remove_drafts()
                self.shared.mkdir(parents=True)
                (self._working / "reserve").write_bytes(os.urandom(_RESERVE_BYTES))
                yield
            except OSError as error:
                if error.errno not in _FULL:
                    raise
                raise WorkError(f"{self}: the disk is full. {self.MAKE_ROOM}") from None
            finally:
                shutil.rmtree(self._working, ignore_errors=True)

    def _remove_drafts(self) -> None:
        """Remove what a killed command left half written."""
        shutil.rmtree(self._working, ignore_errors=True)
        for pattern in ("", f"{_TRIALS}/", f"{_WEIGHTS}/", f"{_CHECKPOINTS}/*/"):
            for draft in list(self.path.glob(f"{pattern}.*.draft")):
                shutil.rmtree(draft) if draft.is_dir() else draft.unlink()

    def _copy_from_bucket(self) -> None:
        if self.bucket and not self._copied:
            for start in (_MANIFEST, LOG, f"{_TRIALS}/"):
                self.bucket.fetch(self.bucket.names(start), self.path)
            self._copied = True

    def publish(self, name: str) -> None:
        """Upload a file or folder under `path`, if the run folder is in S3."""
        if self.bucket:
            local = self.path / name
            files = [path for path in (local, *local.rglob("*")) if path.is_file()]
            names = [file.relative_to(self.path).as_posix() for file in files]
            for file, key in zip(files, names, strict=True):
                self.bucket.store(file, key)
            if not local.is_file():
                self.bucket.remove(set(self.bucket.names(f"{name}/")) - set(names))

    def publish_exports(self) -> None:
        for name in (*_EXPORTS, LOG):
            self.publish(name)

    def free_space(self) -> float:
        return math.inf if self.bucket else shutil.disk_usage(self.path).free

    def _conflict(self, manifest: RunManifest) -> str | None:
        if not (self.path / _MANIFEST).exists():
            there = self.bucket.names() if self.bucket else [e.name for e in self.path.iterdir()]
            tops = {name.partition("/")[0] for name in there}
            ours = (_TRIALS, _WEIGHTS, _CHECKPOINTS, TENSORBOARD, *_EXPORTS)
            taken = [name for name in ours if name in tops]
            return f"is not a run folder, and already holds {taken[0]}" if taken else None
        stored = self.read_manifest()
        if stored.command != manifest.command:
            return f"holds the results of `lacuna {stored.command}`"
        if stored.command == "run" and stored.trials[0].trial_id != manifest.trials[0].trial_id:
            records = [_read(file, TrialResult) for file in self._record_files()]
            if any(record.last.status != "failed" for record in records):
                return "holds another trial"
        return None

    def read_manifest(self) -> RunManifest:
        self._copy_from_bucket()
        if not (self.path / _MANIFEST).is_file():
            raise InputError(f"{self}: not a run folder, since it has no {_MANIFEST}")
        return _read(self.path / _MANIFEST, RunManifest)

    def write_manifest(self, manifest: RunManifest) -> None:
        _write(self.path / _MANIFEST, manifest)
        self.publish(_MANIFEST)

    def proposed(self) -> dict[str, list[dict[str, int | float]]]:
        return stored.searches if (stored := self.stored_manifest()) else {}

    def stored_manifest(self) -> RunManifest | None:
        return self.read_manifest() if (self.path / _MANIFEST).exists() else None

    def _record_files(self) -> list[Path]:
        return sorted(self.path.glob(f"{_TRIALS}/*.json"))

    def record_files(self) -> dict[str, dict[str, Path]]:
        """Return the record files, by trial id and then by scoring signature."""
        files: dict[str, dict[str, Path]] = {}
        for file in self._record_files():
            trial_id, _, scoring = file.stem.partition(".")
            files.setdefault(trial_id, {})[scoring] = file
        return files

    def read_records(self, files: Mapping[str, Path]) -> dict[str, TrialResult]:
        return {scoring: _read(file, TrialResult) for scoring, file in files.items()}

    def records(self, manifest: RunManifest) -> Mapping[str, TrialResult]:
        """Return the manifest's finished trials by id. Each record is read on access."""
        ids = (trial.trial_id for trial in manifest.trials)
        ended = dict.fromkeys(i for i in ids if (self.path / _record_name(manifest, i)).exists())
        return LazyMapping(ended, partial(self.record, manifest))

    def record(self, manifest: RunManifest, trial_id: str) -> TrialResult:
        return _read(self.path / _record_name(manifest, trial_id), TrialResult)

    def count_others(self, manifest: RunManifest) -> int:
        """Count the stored records that the manifest does not list."""
        return len(self._record_files()) - len(self.records(manifest))

    def write_record(self, manifest: RunManifest, record: TrialResult) -> None:
        trial_id = record.entry.trial_id
        name = _record_name(manifest, trial_id)
        try:
            _write(self.path / name, record)
        except OSError as error:
            if error.errno in _FULL:  # free the reserve, so that the finished trial is not lost
                (self._working / "reserve").unlink(missing_ok=True)
                _write(self.path / name, record)
            raise
        self.publish(name)
        if record.last.status != "failed":
            folders.drop(self.checkpoints(manifest, trial_id))

    def checkpoints(self, manifest: RunManifest, trial_id: str) -> str:
        return f"{self._root}/{_CHECKPOINTS}/{trial_id}.{manifest.scoring}"

    def weights(self, manifest: RunManifest, trial_id: str) -> str:
        return f"{self._root}/{_WEIGHTS}" + (f"/{trial_id}" if manifest.command == "sweep" else "")

    def kept(self, manifest: RunManifest) -> set[str]:
        """Return the trials whose weights are there."""
        if manifest.command == "sweep":
            return folders.folders_in(f"{self._root}/{_WEIGHTS}")
        saved = _WEIGHTS in folders.folders_in(self._root)
        return {manifest.trials[0].trial_id} if saved else set()

    def drop_weights(self, manifest: RunManifest, trial_id: str) -> None:
        folders.drop(self.weights(manifest, trial_id))


def _record_name(manifest: RunManifest, trial_id: str) -> str:
    return f"{_TRIALS}/{trial_id}.{manifest.scoring}.json"


def _read(file: Path, model: type[_Stored]) -> _Stored:
    try:
        return model.model_validate(read_versioned(file, FORMAT_VERSION))
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{file}: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None


def _write(file: Path, value: BaseModel) -> None:
    with atomic(file) as draft:
        draft.write_text(value.model_dump_json(), "utf-8")
