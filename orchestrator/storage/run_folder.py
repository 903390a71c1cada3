"""The run folder, which is the only lasting state of a run. See docs/reference/results.md."""

import errno
import json
import math
import os
import re
import shutil
import uuid
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from lacuna.common.cache import remove_abandoned, scratch
from lacuna.common.errors import Damaged, InputError, Note, WorkError, describe
from lacuna.common.files import (
    atomic,
    claim,
    drafts_in,
    files_in,
    read_versioned,
    remove,
    unused_name,
    user_path,
    write_text,
)
from lacuna.common.lazy import LazyMapping
from orchestrator.results.records import FORMAT_VERSION, RunManifest, TrialResult, spec_key
from orchestrator.storage import exported, folders, migrations
from orchestrator.storage.migrations import KeyOf
from orchestrator.storage.s3 import Bucket, is_remote

_MANIFEST, LOG = "run.json", "lacuna.log"
DETAILS = "details"
TENSORBOARD = "tensorboard"
TRIALS, _WEIGHTS, _CHECKPOINTS = "trials", "weights", "checkpoints"
ANALYSIS, FIGURES, SOURCES = "analysis", "figures", "sources"
_DAMAGED, WORKING = "damaged", ".lacuna-working"
_RECORD = re.compile(r"[0-9a-f]{16}\.[0-9a-f]{8}\.json")
_OF_A_TRIAL = re.compile(r"[0-9a-f]{16}(\..+)?|weights(\.\d+)?")
_OUR_LOG = re.compile(rb"\d{4}-\S+ \S+ orchestrator\.running: ")
_EXPORTS = (
    *(DETAILS, "results.parquet", "steps.parquet", "people.parquet", "tests.parquet"),
    *(ANALYSIS, FIGURES, "report.html", "comparison.csv", "comparison.tex"),
    *("ablation.csv", "ablation.tex", "settings.tex"),
    *(f"pareto.{kind}" for kind in ("csv", "tex", "png", "svg", "pdf")),
)
_RESERVE_BYTES = 4 << 20
_FULL = (errno.ENOSPC, errno.EDQUOT)
_Stored = TypeVar("_Stored", bound=BaseModel)


class RunFolder:
    """A run folder on a disk or in S3. For S3, `path` is a local copy without the weights."""

    MAKE_ROOM = "Finished trials are stored; make room, and the same command resumes."

    def __init__(self, location: folders.Location, note: Note = lambda _note: None) -> None:
        self._name, self._note = str(location), note
        self.bucket = Bucket(self._name) if is_remote(location) else None
        self.path = user_path(location)
        if self.bucket:
            weakref.finalize(self, (stack := ExitStack()).close)
            self.path = stack.enter_context(scratch())
        self._root = folders.absolute(location)
        self.root = Path.cwd() if self.bucket else Path(self._root)
        """The folder from which the stored paths of data and models start."""
        self._copied = not self.bucket
        self._working = self.path.resolve() / WORKING
        self.shared = self._working / uuid.uuid4().hex
        """A folder for what trials share. It lasts for one command, and so is never stale."""

    def __str__(self) -> str:
        return self._name

    @contextmanager
    def claim(self, manifest: RunManifest, key_of: KeyOf = spec_key) -> Iterator[None]:
        """Lock the folder for one command, unless that would overwrite other work."""
        if "/runtime_resources/working_dir_files/" in self._root:
            raise InputError(
                f"{self}: lies within a Ray job's own folder, which Ray deletes; "
                "choose an --out on a shared disk or in S3"
            )
        with self.lock():
            self.check_ownership(manifest, key_of)
            try:
                self.remove_drafts()
                self._working.mkdir(0o700)
                self.shared.mkdir()
                (self._working / "reserve").write_bytes(os.urandom(_RESERVE_BYTES))
                yield
            except OSError as error:
                if error.errno not in _FULL:
                    raise
                raise WorkError(f"{self}: the disk is full. {self.MAKE_ROOM}") from None
            finally:
                shutil.rmtree(self._working, ignore_errors=True)

    def check_ownership(self, manifest: RunManifest, key_of: KeyOf) -> None:
        self._copy_from_bucket()
        if cause := self._conflict(manifest, key_of):
            raise InputError(f"{self}: {cause}; choose another --out")

    def lock(self) -> AbstractContextManager[object]:
        """Keep other commands from running trials or deleting weights until the block ends."""
        busy = f"{self}: another command is running in this folder"
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            return self.bucket.claim(busy) if self.bucket else claim(self.path, busy)
        except OSError as error:
            raise InputError(f"{self}: cannot be a run folder: {error.strerror}") from None

    def remove_drafts(self) -> None:
        """Remove what a killed command left half written. The folder must be locked."""
        remove_abandoned(self.path)
        remove(self._working, *migrations.older_drafts(self.path))
        places = [self.path / name for name in ("", TRIALS, _WEIGHTS, SOURCES)]
        for place in (*places, *self.path.glob(f"{_CHECKPOINTS}/*/"), self.path / _CHECKPOINTS):
            remove(*drafts_in(place))

    def close_to_others(self) -> None:
        """Let only the owner read the models, records and logs of earlier commands."""
        for log in (*self.path.glob(LOG), *self.path.glob(f"{TRIALS}/*.log")):
            log.chmod(0o600)
        for name in (TRIALS, _WEIGHTS, _CHECKPOINTS, _DAMAGED, SOURCES):
            if (folder := self.path / name).is_dir():
                folder.chmod(0o700)

    def _copy_from_bucket(self) -> None:
        if self.bucket and not self._copied:
            for start in (_MANIFEST, LOG, exported.INDEX, f"{TRIALS}/", f"{SOURCES}/"):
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

    @contextmanager
    def exporting(self) -> Iterator[Path]:
        """Yield the folder to export into. Afterwards, S3 gets the same changes."""
        if not self.bucket:
            yield self.path
            return
        # The earlier exports are fetched, since one that a user has edited must be kept.
        earlier = [name for name in self.bucket.names() if name.partition("/")[0] in _EXPORTS]
        self.bucket.fetch(earlier, self.path)
        before = {file: file.stat().st_ino for file in self.path.rglob("*") if file.is_file()}
        yield self.path
        for file in files_in(self.path):
            if before.get(file) != file.stat().st_ino:
                self.publish(file.relative_to(self.path).as_posix())
        for name in (exported.INDEX, LOG):
            if (self.path / name).exists():
                self.publish(name)
        self.bucket.remove(name for name in earlier if not (self.path / name).exists())

    def set_aside(self, path: Path, error: InputError) -> None:
        """Move a damaged file or folder into damaged/, so that its work is done again."""
        name = path.resolve().relative_to(self.path.resolve()).as_posix()
        (self.path / _DAMAGED).mkdir(exist_ok=True)
        moved = path.rename(unused_name(self.path / _DAMAGED / path.name))
        self.publish(f"{_DAMAGED}/{moved.name}")
        if self.bucket:
            self.bucket.remove([name])
        self._note(f"{error}. {name} is set aside in {_DAMAGED}/, and is made again")

    def free_space(self) -> float:
        return math.inf if self.bucket else shutil.disk_usage(self.path).free

    def _conflict(self, manifest: RunManifest, key_of: KeyOf) -> str | None:
        """Say why the folder is not this command's, or else set aside a damaged run.json."""
        there = self.bucket.names() if self.bucket else [e.name for e in self.path.iterdir()]
        tops = {name.partition("/")[0] for name in there}
        log = (self.path / LOG).read_bytes() if LOG in tops else b""
        has_records = any(_RECORD.fullmatch(file.name) for file in self._record_files())
        try:
            stored, damage = self.stored_manifest(), None
        except Damaged as error:
            stored, damage = None, error
        if not (stored or has_records or _OUR_LOG.match(log)):
            ours = [_MANIFEST, TRIALS, _WEIGHTS, _CHECKPOINTS, TENSORBOARD, *_EXPORTS]
            ours += [LOG] if log else []  # an empty one may be where a shell sends our output
            if taken := [name for name in ours if name in tops]:
                return f"is not a run folder, and already holds {taken[0]}"
        if stored and stored.command != manifest.command:
            return f"holds the results of `lacuna {stored.command}`"
        if manifest.command == "run":
            ended = {r.entry.trial_id for r in self._intact_records() if r.last.status != "failed"}
            if _WEIGHTS in tops and not self._saved_weights():
                return f"holds a folder {_WEIGHTS} that no run has saved"
            if stored and self.kept(stored):
                ended |= {trial.trial_id for trial in stored.trials}
            key = manifest.trials[0].trial_id
            if ended - {self.stored_ids(stored, key_of).get(key, key)}:
                return "holds another trial"
        if damage:
            self.set_aside(self.path / _MANIFEST, damage)
        return None

    def read_manifest(self) -> RunManifest:
        self._copy_from_bucket()
        with _advising_to_resume():
            if stored := self.stored_manifest():
                return stored
        raise InputError(f"{self}: not a run folder, since it has no {_MANIFEST}")

    def write_manifest(self, manifest: RunManifest) -> None:
        _write(self.path / _MANIFEST, manifest)
        self.publish(_MANIFEST)

    def write_sources(self, name: str, files: Mapping[str, bytes]) -> None:
        """Store a sweep file and its plugins in a folder, unless an earlier command has done so."""
        if not (self.path / name).exists():
            with atomic(self.path / name) as draft:
                for file, content in files.items():
                    (draft / file).parent.mkdir(parents=True, exist_ok=True)
                    (draft / file).write_bytes(content)
            self.publish(name)

    def stored_manifest(self) -> RunManifest | None:
        file = self.path / _MANIFEST
        return _read(file, RunManifest, migrations.migrated_manifest) if file.exists() else None

    def stored_ids(self, stored: RunManifest | None, key_of: KeyOf) -> dict[str, str]:
        """Map the key of each stored trial's spec to its id, where the two differ."""
        return migrations.stored_ids(stored, self._intact_records(), key_of)

    def _record_files(self) -> list[Path]:
        return sorted(self.path.glob(f"{TRIALS}/*.json"))

    def record_files(self) -> dict[str, dict[str, Path]]:
        """Return the record files, by trial id and then by scoring signature."""
        files: dict[str, dict[str, Path]] = {}
        for file in self._record_files():
            trial_id, _, scoring = file.stem.partition(".")
            files.setdefault(trial_id, {})[scoring] = file
        return files

    def read_records(self, files: Mapping[str, Path]) -> dict[str, TrialResult]:
        """Read a trial's records by scoring signature, and set aside those that are damaged."""
        records = {}
        for scoring, file in files.items():
            try:
                records[scoring] = _read_record(file)
            except Damaged as error:
                self.set_aside(file, error)
        return records

    def intact_records(self) -> Iterator[tuple[Path, TrialResult]]:
        for file in self._record_files():
            with suppress(Damaged):
                yield file, _read_record(file)

    def _intact_records(self) -> Iterator[TrialResult]:
        return (record for _, record in self.intact_records())

    def records(self, manifest: RunManifest) -> Mapping[str, TrialResult]:
        """Return the manifest's finished trials by id. Each record is read on access."""
        ids = (trial.trial_id for trial in manifest.trials)
        ended = dict.fromkeys(i for i in ids if (self.path / _record_name(manifest, i)).exists())
        return LazyMapping(ended, partial(self.record, manifest))

    def record(self, manifest: RunManifest, trial_id: str) -> TrialResult:
        with _advising_to_resume():
            return _read_record(self.path / _record_name(manifest, trial_id))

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
            names = folders.folders_in(f"{self._root}/{_WEIGHTS}")
            return {name for name in names if "." not in name}
        saved = _WEIGHTS in folders.folders_in(self._root) and self._saved_weights()
        return {trial.trial_id for trial in manifest.trials if saved}

    def _saved_weights(self) -> bool:
        """Return whether a `lacuna run --save` has been at work in this folder."""
        with suppress(Damaged):
            if (stored := self.stored_manifest()) and stored.saves_weights:
                return True
        return any(record.keep_weights != "none" for record in self._intact_records())

    def drop_weights(self, manifest: RunManifest, trial_id: str) -> None:
        folders.drop_model(self.weights(manifest, trial_id))

    def leftovers(self) -> list[str]:
        """Return the checkpoints of unfinished trials, and what was set aside as damaged."""
        places: set[str] = set()
        for top in (_CHECKPOINTS, _DAMAGED):
            names = [entry.name for entry in self.path.glob(f"{top}/*")]
            if self.bucket:
                names = [name.split("/")[1] for name in self.bucket.names(f"{top}/")]
            places.update(f"{self._root}/{top}/{n}" for n in names if _OF_A_TRIAL.fullmatch(n))
        return sorted(places)


def _record_name(manifest: RunManifest, trial_id: str) -> str:
    return f"{TRIALS}/{trial_id}.{manifest.scoring}.json"


def _read(file: Path, model: type[_Stored], migrated: Callable[[Any], Any]) -> _Stored:
    try:
        return model.model_validate(migrated(read_versioned(file, FORMAT_VERSION)))
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        raise Damaged(": ".join(filter(None, [str(file), key, first["msg"]]))) from None
    except (AttributeError, LookupError, TypeError, json.JSONDecodeError) as error:
        raise Damaged(f"{file}: is not as its format_version says: {describe(error)}") from None


def _read_record(file: Path) -> TrialResult:
    record = _read(file, TrialResult, migrations.migrated_record)
    if not file.name.startswith(f"{record.entry.trial_id}."):
        raise Damaged(f"{file}: holds the trial {record.entry.trial_id}")
    return record


@contextmanager
def _advising_to_resume() -> Iterator[None]:
    try:
        yield
    except Damaged as error:
        advice = "The command that made the folder sets this file aside, and makes it again"
        raise Damaged(f"{error}. {advice}") from None


def _write(file: Path, value: BaseModel) -> None:
    write_text(file, value.model_dump_json())
