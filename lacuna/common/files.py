"""Paths, content hashes, atomic writes and versioned JSON."""

import hashlib
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from itertools import chain, count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic_core import from_json

from lacuna.common import heartbeat
from lacuna.common.errors import Damaged, InputError

_SYSTEM_FILES = ("__pycache__", "__MACOSX", "Thumbs.db", "desktop.ini")
_DRAFT = re.compile(r"\.(.+)\.([0-9a-f]{8}|dropped)\.draft")


def user_path(text: str | os.PathLike[str], base: Path = Path()) -> Path:
    """Return a path that a user has typed, from `base`, with `~` as the home folder."""
    return base / os.path.expanduser(text)  # noqa: PTH111 (pathlib raises on an unknown ~user)


def hash_file(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
            heartbeat.beat()
    return digest.hexdigest()


def hash_content(path: Path) -> str:
    """Hash a file, or the names and contents of a folder's visible files."""
    if path.is_dir():
        return hash_json({f.relative_to(path).as_posix(): hash_content(f) for f in files_in(path)})
    status = path.stat()
    return _hash_once(path, status.st_ino, status.st_size, status.st_ctime_ns)


def files_in(folder: Path) -> list[Path]:
    """Return the files below a folder, through links too, without hidden ones or the system's."""
    seen = {folder.resolve()}

    def below(place: Path) -> Iterator[Path]:
        for entry in sorted(place.iterdir()):
            if entry.name.startswith((".", "~$")) or entry.name in _SYSTEM_FILES:
                continue
            if not entry.exists():
                raise InputError(f"{entry}: is a link to something that is not there")
            if entry.is_file():
                yield entry
            elif entry.is_dir() and entry.resolve() not in seen:
                seen.add(entry.resolve())
                yield from below(entry)

    return list(below(folder))


def file_stamps(files: Iterable[Path]) -> list[tuple[str, int, int, int]]:
    """Identify large files by their paths, sizes and times, to avoid reading them."""
    return [(str(f), (s := f.stat()).st_ino, s.st_size, s.st_mtime_ns) for f in files]


@cache
def _hash_once(path: Path, *_status: int) -> str:
    """Hash a file once for each state of it, since every point of a grid may name it."""
    return hash_file(path)


def hash_json(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=sorted).encode()).hexdigest()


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
                heartbeat.beat()
        draft.replace(path)
    finally:
        remove(draft)


def drafts_in(folder: Path, name: str | None = None) -> list[Path]:
    """Return what `atomic` left in a folder when it was killed, for one name or for any."""
    found = ((draft, _DRAFT.fullmatch(draft.name)) for draft in folder.glob(".*.draft"))
    return [draft for draft, match in found if match and name in (None, match[1])]


def remove(*paths: Path) -> None:
    for path in paths:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        path.unlink(missing_ok=True)


@contextmanager
def private_files(private: bool = True) -> Iterator[None]:
    """Let only their owner read the files that this process and its children make in the block."""
    usual = os.umask(0o077)
    os.umask(usual | 0o077 if private else usual)
    try:
        yield
    finally:
        os.umask(usual)


def write_text(file: Path, text: str) -> None:
    with atomic(file) as draft:
        draft.write_text(text, "utf-8", newline="")


def write_tables(folder: Path, tables: Mapping[str, Any]) -> None:
    """Write each pandas table as NAME.parquet."""
    for name, table in tables.items():
        with atomic(folder / f"{name}.parquet") as draft:
            table.to_parquet(draft, index=False)


def link(source: Path, target: Path) -> None:
    """Hard-link a file, or else copy it."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        target.hardlink_to(source.resolve())
    except OSError:
        shutil.copyfile(source, target)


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


@contextmanager
def claim_output(folder: Path, key: str, mark: str | None) -> Iterator[Path]:
    """Make and lock the output folder that `key` names. If nothing is written, nothing is left.

    The folder must be new or empty, unless it holds the file `mark`, by which the next call knows
    it as its own. Without a `mark`, the caller has checked what the folder holds.
    """
    existed = folder.exists()
    try:
        if mark and not (folder / mark).exists():
            require_new(folder, key)
        folder.mkdir(parents=True, exist_ok=True)
        if mark:
            (folder / mark).touch()
        lock = claim(folder, f"{key}: another command is writing to {folder}")
    except OSError as error:
        raise InputError(f"{key}: {folder}: cannot be written: {error.strerror}") from None
    try:
        with lock:
            yield folder
    finally:
        remove(folder / ".lock")
        if all(file.name == mark for file in folder.iterdir()):
            if not existed:
                remove(folder)
            elif mark:
                remove(folder / mark)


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
