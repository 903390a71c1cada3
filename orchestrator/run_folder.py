"""The run folder, which is the whole truth about a run. docs/results.md describes the format."""

import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from lacuna.errors import InputError
from lacuna.files import atomic, read_versioned
from orchestrator.records import FORMAT_VERSION, Index, Record

_INDEX = "run.json"
DETAILS = "details"
_OUTPUTS = ("trials", "weights", DETAILS, "results.parquet", "steps.parquet", "people.parquet")
_Stored = TypeVar("_Stored", bound=BaseModel)


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.shared = path.resolve() / ".untouched"
        """The untouched models' scores. They last for one command, and so are never stale."""

    @contextmanager
    def claim(self, index: Index) -> Iterator[None]:
        """Hold the folder for one command, unless that would overwrite something else's work."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            held = FileLock(self.path / ".lock").acquire(timeout=0)
        except Timeout:
            raise InputError(f"{self.path}: another command is running in this folder") from None
        except OSError as error:
            raise InputError(f"{self.path}: cannot be a run folder: {error.strerror}") from None
        with held:
            if cause := self._conflict(index):
                raise InputError(f"{self.path}: {cause}; choose another --out")
            shutil.rmtree(self.shared, ignore_errors=True)
            try:
                yield
            finally:
                shutil.rmtree(self.shared, ignore_errors=True)

    def _conflict(self, index: Index) -> str | None:
        if not (self.path / _INDEX).exists():
            names = (*_OUTPUTS, "pareto.csv", "pareto.png")
            taken = [name for name in names if (self.path / name).exists()]
            return f"is not a run folder, and already holds {taken[0]}" if taken else None
        stored = self.read_index()
        if stored.command != index.command:
            return f"holds the results of `lacuna {stored.command}`"
        if stored.command == "run" and stored.trials[0].trial_id != index.trials[0].trial_id:
            records = [_read(file, Record) for file in self._record_files()]
            if any(record.last.status != "failed" for record in records):
                return "holds another trial"
        return None

    def read_index(self) -> Index:
        if not (self.path / _INDEX).is_file():
            raise InputError(f"{self.path}: not a run folder, since it has no {_INDEX}")
        return _read(self.path / _INDEX, Index)

    def write_index(self, index: Index) -> None:
        _write(self.path / _INDEX, index)

    def _record_file(self, index: Index, trial_id: str) -> Path:
        return self.path / "trials" / f"{trial_id}.{index.scoring}.json"

    def _record_files(self) -> list[Path]:
        return list(self.path.glob("trials/*.json"))

    def records(self, index: Index) -> dict[str, Record]:
        """The index's trials that have ended, by id."""
        files = {each.trial_id: self._record_file(index, each.trial_id) for each in index.trials}
        return {name: _read(file, Record) for name, file in files.items() if file.exists()}

    def all_records(self, trial_ids: Collection[str]) -> dict[str, list[Record]]:
        """These trials' records, under whichever scorers."""
        records: dict[str, list[Record]] = {}
        for file in sorted(self._record_files()):
            if (trial_id := file.name.partition(".")[0]) in trial_ids:
                records.setdefault(trial_id, []).append(_read(file, Record))
        return records

    def count_others(self, index: Index) -> int:
        """How many stored records the index does not ask for."""
        wanted = {self._record_file(index, each.trial_id) for each in index.trials}
        return len(set(self._record_files()) - wanted)

    def write_record(self, index: Index, record: Record) -> None:
        _write(self._record_file(index, record.entry.trial_id), record)

    def weights(self, index: Index, trial_id: str) -> Path:
        folder = self.path.resolve() / "weights"
        return folder if index.command == "run" else folder / trial_id

    def drop_weights(self, index: Index, trial_id: str) -> None:
        folder = self.weights(index, trial_id)
        if folder.exists():  # renamed first, so that half a model never stands under a trial's id
            shutil.rmtree(folder.rename(folder.with_name(f".{folder.name}.dropped")))


def _read(file: Path, model: type[_Stored]) -> _Stored:
    try:
        return model.model_validate(read_versioned(file, FORMAT_VERSION))
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{file}: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None


def _write(file: Path, value: BaseModel) -> None:
    with atomic(file) as draft:
        draft.write_text(value.model_dump_json(), "utf-8")
