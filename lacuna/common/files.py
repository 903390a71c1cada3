"""Content hashes, atomic writes and versioned JSON."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from lacuna.common.errors import InputError


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_json(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a draft path. The file or folder made there becomes `path` whole, or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.draft")
    try:
        yield draft
        for written in [draft, *draft.rglob("*")]:
            if written.is_file():
                # safetensors writes files that only their owner can read. A link is not ours.
                if written != draft and not written.is_symlink() and written.stat().st_nlink == 1:
                    written.chmod(draft.stat().st_mode & 0o666)
                with written.open("rb") as file:
                    os.fsync(file.fileno())
        draft.replace(path)
    finally:
        if draft.is_dir():
            shutil.rmtree(draft)
        draft.unlink(missing_ok=True)


def link(source: Path, target: Path, *, or_copy: bool = False) -> None:
    """Share a file by a hard link. Where there can be none, by a symbolic link or else a copy."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        target.hardlink_to(source.resolve())
    except OSError:
        if or_copy:
            shutil.copyfile(source, target)
        else:
            target.symlink_to(source.resolve())


def require_new(out: Path, maker: str) -> None:
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out}: already exists; {maker} never overwrites, so choose a new folder")


def claim(folder: Path, busy: str) -> AbstractContextManager[Any]:
    """Hold a folder until the block or the process ends. `busy` is the error if another does."""
    try:
        return FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout:
        raise InputError(busy) from None


def cache_folder() -> Path:
    """For what can be fetched or made again."""
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "lacuna-sweep")
    return Path(os.environ.get("LACUNA_CACHE") or usual)


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    """Read a JSON file that carries a `format_version` of at most `newest`."""
    try:
        data = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: cannot be read as JSON: {error}") from None
    version = data.get("format_version") if isinstance(data, dict) else None
    if not isinstance(version, int):
        raise InputError(f"{path}: format_version: missing, so Lacuna Sweep did not write this")
    if version > newest:
        raise InputError(
            f"{path}: format_version: {version} is newer than this release reads ({newest}); "
            "upgrade Lacuna Sweep"
        )
    return data
