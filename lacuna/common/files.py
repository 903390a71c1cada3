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
        cause = f"{version} is newer than this release reads ({newest}); upgrade Lacuna Sweep"
        raise InputError(f"{path}: format_version: {cause}")
    return data
