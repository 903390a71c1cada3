"""Folders that appear whole or not at all, on a disk or in S3: kept weights and checkpoints."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lacuna.common.cache import scratch
from lacuna.common.files import atomic, remove, unused_name, user_path
from orchestrator.storage.s3 import Bucket, is_remote

Location = str | Path
"""A path, or an S3 URI as text."""

_COMPLETE = ".whole"
"""Marks a folder in S3 as complete. It is written last and deleted first."""
_OURS = re.compile(
    r"\.whole|(generation_|tokenizer_)?config\.json|model(-\d+-of-\d+)?\.safetensors(\.index\.json)?"
    r"|tokenizer\.(json|model)|chat_template\.jinja|(vocab|special_tokens_map|added_tokens)\.json"
    r"|merges\.txt"
)
"""The usual files of a saved model."""
_FURTHER = ".further-files"
"""Lists a saved model's other files. Any that it does not list was put there by the user."""


@contextmanager
def writing(location: Location) -> Iterator[Path]:
    """Yield the path at which to make the folder. It replaces any that is there."""
    if not is_remote(location):
        with atomic(Path(location)) as draft:
            yield draft
            drop(location)
        return
    with scratch() as temporary:
        yield (folder := Path(temporary, "folder"))
        drop(location)
        bucket, files = Bucket(str(location)), list(filter(Path.is_file, folder.rglob("*")))
        (folder / _COMPLETE).touch()
        for file in [*files, folder / _COMPLETE]:
            bucket.store(file, file.relative_to(folder).as_posix())


@contextmanager
def writing_model(location: Location) -> Iterator[Path]:
    """Yield the path at which to save a model, so that `drop_model` can tell its files."""
    with writing(location) as folder:
        yield folder
        names = (path.relative_to(folder).as_posix() for path in folder.rglob("*"))
        if further := sorted(name for name in names if not _OURS.fullmatch(name)):
            (folder / _FURTHER).write_text("\n".join([*further, _FURTHER]), "utf-8")


def _saved_names(folder: Path, names: list[str]) -> list[str]:
    listed = (folder / _FURTHER).read_text("utf-8").split("\n") if _FURTHER in names else []
    return [name for name in names if _OURS.fullmatch(name) or name in listed]


@contextmanager
def reading(location: Location) -> Iterator[Path]:
    if not is_remote(location):
        yield Path(location)
        return
    with scratch() as temporary:
        bucket = Bucket(str(location))
        bucket.fetch(bucket.names(), temporary)
        yield temporary


def folders_in(location: Location) -> set[str]:
    if is_remote(location):
        names = (name.partition("/") for name in Bucket(str(location)).names())
        return {folder for folder, _, rest in names if rest == _COMPLETE}
    return {path.name for path in Path(location).glob("[!.]*") if path.is_dir()}


def drop(location: Location) -> None:
    if is_remote(location):
        bucket = Bucket(str(location))
        bucket.remove(sorted(bucket.names(), key=lambda name: not name.endswith(_COMPLETE)))
    elif (folder := Path(location)).exists():
        # Rename it first, so that a half-deleted folder never has the real name.
        remove(dropped := folder.with_name(f".{folder.name}.dropped.draft"))
        remove(folder.rename(dropped))


def drop_model(location: Location) -> None:
    """Delete a saved model. If a user has added files to its folder, those stay in NAME.yours."""
    if is_remote(location):
        bucket = Bucket(str(location))
        with scratch() as temporary:
            bucket.fetch({_FURTHER} & set(names := list(bucket.names())), temporary)
            ours = _saved_names(temporary, names)
        return bucket.remove(sorted(ours, key=lambda name: name != _COMPLETE))
    folder = Path(location)
    ours = _saved_names(folder, [file.name for file in folder.glob("*")])
    if theirs := [file for file in folder.glob("*") if file.name not in ours]:
        (kept := unused_name(folder.with_name(f"{folder.name}.yours"))).mkdir()
        for file in theirs:
            file.rename(kept / file.name)
    drop(folder)


def size(location: Location) -> int:
    """Return the bytes of a folder's files."""
    if is_remote(location):
        return sum(Bucket(str(location)).sizes().values())
    files = (Path(location), *Path(location).rglob("*"))
    return sum(file.lstat().st_size for file in files if file.is_file())


def absolute(location: Location) -> str:
    return str(location).rstrip("/") if is_remote(location) else str(user_path(location).resolve())


def exists(location: Location) -> bool:
    return bool(Bucket(str(location)).names()) if is_remote(location) else Path(location).is_dir()
