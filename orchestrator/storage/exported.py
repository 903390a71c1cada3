"""Replaces a folder's exports, and leaves alone every file that a user has added or edited."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from filelock import FileLock
from pydantic import TypeAdapter, ValidationError

from lacuna.common.cache import scratch
from lacuna.common.errors import Note
from lacuna.common.files import atomic, hash_file, unused_name

INDEX = ".exports.json"
"""Maps each file that an export wrote to its SHA-256."""
_HASHES = TypeAdapter(dict[str, str])


def read_index(folder: Path) -> dict[str, str]:
    """Return the hash of each file that was exported into a folder."""
    try:
        hashes = _HASHES.validate_json((folder / INDEX).read_bytes())
    except (FileNotFoundError, ValidationError):
        return {}
    return {name: hashes[name] for name in hashes if not {"/", ".."} & {*PurePosixPath(name).parts}}


@contextmanager
def replacing(folder: Path, note: Note, stale: str = "") -> Iterator[Path]:
    """Yield an empty folder, whose files then replace the earlier exports in `folder`.

    An earlier export that was not written again is removed, if its name starts with `stale`.
    """
    with scratch(folder) as draft:
        yield draft
        new = {f.relative_to(draft).as_posix(): f for f in draft.rglob("*") if f.is_file()}
        with FileLock(folder / ".exports.lock"):  # a report may be made while a sweep runs
            index = read_index(folder)
            for name in [name for name in index if name not in new and name.startswith(stale)]:
                _keep_unless_ours(folder / name, {index.pop(name)}, note)
                (folder / name).unlink(missing_ok=True)
            for name, file in new.items():
                written = hash_file(file)
                _keep_unless_ours(folder / name, {index.get(name), written}, note)
                index[name] = written
                (folder / name).parent.mkdir(exist_ok=True)
                file.replace(folder / name)
            with atomic(folder / INDEX) as index_draft:
                index_draft.write_bytes(_HASHES.dump_json(dict(sorted(index.items()))))


def _keep_unless_ours(file: Path, hashes: set[str | None], note: Note) -> None:
    if file.exists() and not (file.is_file() and hash_file(file) in hashes):
        kept = file.rename(unused_name(file.with_stem(f"{file.stem}.edited")))
        note(f"{file} is not as a report wrote it, so it is kept as {kept.name}")
