"""The user's cache, and scratch folders. They may hold secrets, so only their owner reads them."""

import fcntl
import json
import os
import re
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout

from lacuna.common import heartbeat
from lacuna.common.errors import InputError, Note
from lacuna.common.files import atomic, drafts_in, private_files, remove, user_path

Kind = Literal["targets", "models", "testbeds"]

_SCRATCH = ".lacuna-scratch-"
_ENTRY = re.compile(
    r"(targets|models)/[0-9a-f]{16}|testbeds/([0-9a-f]{24}|\.[0-9a-f]{24}\.\w+\.draft)|transit-\w{8}"
)
"""The names that this release and earlier ones store under. Nothing else is ever touched."""
_temporary: ContextVar[Path | None] = ContextVar("temporary cache", default=None)


def cache_folder() -> Path:
    """Return the folder for files that can be fetched or made again."""
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "lacuna-sweep")
    return _temporary.get() or user_path(os.environ.get("LACUNA_CACHE") or usual).resolve()


def cache_entry(kind: Kind, key: str) -> Path:
    return cache_folder() / kind / key


def cached(kind: Kind, key: str, name: str, write: Callable[[Path], None]) -> Path:
    """Return a folder in the cache. The first process to ask for it has `write` fill it."""
    _tidy_cache()
    entry = cache_entry(kind, key)
    with holding_cache():
        entry.mkdir(0o700, parents=True, exist_ok=True)
        with heartbeat.locked(entry / ".lock"), private_files():
            remove(*drafts_in(entry))
            if not (entry / name).exists():
                with atomic(entry / name) as draft:
                    draft.mkdir()
                    write(draft)
    return entry / name


def entries() -> list[Path]:
    """Return all that the cache holds."""
    root = cache_folder()
    paths = [*root.glob("transit-*"), *root.glob("*/*")]
    return sorted(p for p in paths if _ENTRY.fullmatch(p.relative_to(root).as_posix()))


def is_synthetic(entry: Path) -> bool:
    """Return whether an entry of the cache is a testbed whose people are declared invented."""
    with suppress(OSError, ValueError, KeyError):
        for file in (*entry.glob("manifest.json"), *entry.glob("[!.]*/manifest.json")):
            manifest = json.loads(file.read_bytes())
            # Before format 4, a target's layout alone made it count as synthetic.
            return manifest["synthetic"] and manifest["format_version"] >= 4
    return False


def note_private_entries(note: Note) -> None:
    """Tell the user if the cache holds anything that may be about real people."""
    if any(any(entry.glob("[!.]*")) and not is_synthetic(entry) for entry in entries()):
        what = "copies of probes, corpora or models, which only you can read"
        note(f"{cache_folder()} holds {what}; `lacuna clean` removes them")


def _tidy_cache() -> None:
    """Sweep up after killed commands, and close to others what an earlier release left open."""
    remove_abandoned(cache_folder())
    for entry in entries():
        with suppress(OSError, Timeout):  # another user or command has it
            entry.chmod(0o700)
            if drafts_in(entry):
                with FileLock(entry / ".lock", timeout=0):
                    remove(*drafts_in(entry))


@contextmanager
def holding_cache(*, alone: bool = False) -> Iterator[None]:
    """Keep `lacuna clean` from emptying the cache. That command holds it `alone`."""
    cache_folder().mkdir(parents=True, exist_ok=True)
    with (cache_folder() / ".in-use").open("a+") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB if alone else fcntl.LOCK_SH)
        except BlockingIOError:
            raise InputError(f"{cache_folder()}: a running command is using it") from None
        yield


@contextmanager
def scratch(parent: Path | None = None) -> Iterator[Path]:
    """Yield a folder that lasts for the block."""
    if not parent:
        _tidy_cache()
    remove_abandoned(parent := parent or scratch_home())
    parent.mkdir(parents=True, exist_ok=True)
    folder = parent / f"{_SCRATCH}{uuid.uuid4().hex}"
    with FileLock(lock := Path(f"{folder}.lock")):
        try:
            folder.mkdir(0o700)
            yield folder
        finally:
            remove(folder, lock)


def is_scratch(path: Path) -> bool:
    return any(part.startswith(_SCRATCH) for part in path.parts)


def scratch_home() -> Path:
    """Return the cache, since /tmp is often too small for a model, unless it is read-only."""
    with suppress(OSError):
        cache_folder().mkdir(parents=True, exist_ok=True)
    return cache_folder() if os.access(cache_folder(), os.W_OK) else Path(tempfile.gettempdir())


def remove_abandoned(parent: Path) -> None:
    """Remove the scratch folders of killed commands, whose locks nobody holds."""
    for folder in filter(Path.is_dir, list(parent.glob(f"{_SCRATCH}*"))):
        with suppress(OSError, Timeout), FileLock(lock := Path(f"{folder}.lock"), timeout=0):
            remove(folder, lock)


@contextmanager
def cache_in(folder: Path) -> Iterator[None]:
    """Make a folder the cache within the block."""
    token = _temporary.set(folder)
    try:
        yield
    finally:
        _temporary.reset(token)


@contextmanager
def temporary_cache() -> Iterator[None]:
    """Make all that the block stores in the cache vanish with it."""
    with scratch() as folder, cache_in(folder):
        yield
