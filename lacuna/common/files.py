"""Paths, content hashes, atomic writes and versioned JSON."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from itertools import chain, count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic_core import from_json

from lacuna.common.errors import Damaged, InputError


def user_path(text: str | os.PathLike[str], base: Path = Path()) -> Path:
    """Return a path that a user has typed, from `base`, with `~` as the home folder."""
    return base / os.path.expanduser(text)  # noqa: PTH111 (pathlib raises on an unknown ~user)


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_content(path: Path) -> str:
    """Hash a file, or the names and contents of a folder's files that are not hidden."""
    if not path.is_dir():
        status = path.stat()
        return _hash_once(path, status.st_ino, status.st_size, status.st_ctime_ns)
    entries = (entry for entry in path.glob("[!.]*") if entry.is_file() or entry.is_dir())
    return hash_json({e.name: hash_content(e) for e in entries if e.name != "__pycache__"})


@cache
def _hash_once(path: Path, *_status: int) -> str:
    """Hash a file once for each state of it, since every point of a grid may name it."""
    return hash_file(path)


def hash_json(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary path, and rename what is written there to `path` on success."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.draft")
    try:
        yield draft
        for written in [draft, *draft.rglob("*")]:
            if written.is_file():
                # safetensors makes its files private. Linked files keep their owner's mode.
                if written != draft and not written.is_symlink() and written.stat().st_nlink == 1:
                    written.chmod(draft.stat().st_mode & 0o666)
                with written.open("rb") as file:
                    os.fsync(file.fileno())
        draft.replace(path)
    finally:
        if draft.is_dir():
            shutil.rmtree(draft)
        draft.unlink(missing_ok=True)


def write_text(file: Path, text: str) -> None:
    with atomic(file) as draft:
        draft.write_text(text, "utf-8", newline="")


def write_tables(folder: Path, tables: Mapping[str, Any]) -> None:
    """Write each pandas table as NAME.parquet."""
    for name, table in tables.items():
        with atomic(folder / f"{name}.parquet") as draft:
            table.to_parquet(draft, index=False)


def link(source: Path, target: Path, *, or_copy: bool = False) -> None:
    """Hard-link a file, or else make a symbolic link or, with `or_copy`, a copy."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        target.hardlink_to(source.resolve())
    except OSError:
        if or_copy:
            shutil.copyfile(source, target)
        else:
            target.symlink_to(source.resolve())


def unused_name(path: Path) -> Path:
    """Return `path`, with a number if that name is taken."""
    numbered = (path.with_name(f"{path.stem}.{number}{path.suffix}") for number in count(2))
    return next(free for free in chain([path], numbered) if not free.exists())


def require_new(out: Path, command: str) -> None:
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(
            f"{out}: already exists; {command} never overwrites, so choose a new folder"
        )


def claim(folder: Path, busy: str) -> AbstractContextManager[Any]:
    """Lock a folder until the block or the process ends. Raise `busy` if it is locked."""
    try:
        return FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout:
        raise InputError(busy) from None


def cache_folder() -> Path:
    """Return the user's cache folder, for files that can be fetched or made again."""
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "lacuna-sweep")
    return user_path(os.environ.get("LACUNA_CACHE") or usual)


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    """Read a JSON file that carries a `format_version` of at most `newest`."""
    try:
        data = from_json(path.read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None
    except ValueError as error:
        raise Damaged(f"{path}: cannot be read as JSON: {error}") from None
    version = data.get("format_version") if isinstance(data, dict) else None
    if not isinstance(version, int):
        raise Damaged(f"{path}: format_version: missing, so Lacuna Sweep did not write this")
    if version > newest:
        cause = f"{version} is newer than this release reads ({newest}); upgrade Lacuna Sweep"
        raise InputError(f"{path}: format_version: {cause}")
    return data
