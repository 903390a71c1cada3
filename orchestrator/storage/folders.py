"""Folders that appear whole or not at all, on a disk or in S3: kept weights and checkpoints."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lacuna.common.files import atomic, cache_folder
from orchestrator.storage.s3 import Bucket, is_remote

Place = str | Path
"""A path, or an S3 URI as text."""

_WHOLE = ".whole"
"""In S3, the last object of a folder to be written and the first to go."""


def scratch() -> tempfile.TemporaryDirectory[str]:
    """Room for a model on its way to or from S3. The temporary folder is often too small."""
    cache_folder().mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryDirectory(prefix="transit-", dir=cache_folder())


@contextmanager
def writing(place: Place) -> Iterator[Path]:
    """Yield the path at which to make the folder. It replaces any that is there."""
    if not is_remote(place):
        with atomic(Path(place)) as draft:
            yield draft
            drop(place)
        return
    with scratch() as room:
        yield (folder := Path(room, "folder"))
        drop(place)
        bucket, files = Bucket(str(place)), [each for each in folder.rglob("*") if each.is_file()]
        (folder / _WHOLE).touch()
        for file in [*files, folder / _WHOLE]:
            bucket.store(file, file.relative_to(folder).as_posix())


@contextmanager
def reading(place: Place) -> Iterator[Path]:
    if not is_remote(place):
        yield Path(place)
        return
    with scratch() as room:
        bucket = Bucket(str(place))
        bucket.fetch(bucket.names(), Path(room))
        yield Path(room)


def folders_in(place: Place) -> set[str]:
    if is_remote(place):
        names = (name.partition("/") for name in Bucket(str(place)).names())
        return {folder for folder, _, rest in names if rest == _WHOLE}
    return {each.name for each in Path(place).glob("[!.]*") if each.is_dir()}


def drop(place: Place) -> None:
    if is_remote(place):
        bucket = Bucket(str(place))
        bucket.remove(sorted(bucket.names(), key=lambda name: not name.endswith(_WHOLE)))
    elif (folder := Path(place)).exists():
        # Renamed first, so that half a folder never stands under its name.
        dropped = folder.with_name(f".{folder.name}.dropped.draft")
        shutil.rmtree(dropped, ignore_errors=True)
        shutil.rmtree(folder.rename(dropped))


def absolute(place: Place) -> str:
    return str(place).rstrip("/") if is_remote(place) else str(Path(place).resolve())


def exists(place: Place) -> bool:
    return bool(Bucket(str(place)).names()) if is_remote(place) else Path(place).is_dir()
