"""Fetches a remote testbed into this machine's cache, which holds each distinct file once."""

import logging
import tempfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path

from lacuna.common import heartbeat
from lacuna.common.cache import cache_entry, cache_folder, cached
from lacuna.common.errors import InputError, about
from lacuna.common.files import hash_json, link, remove
from lacuna.data.testbed import MANIFEST, Testbed
from orchestrator.storage.s3 import Bucket, within

Copy = Callable[[Sequence[str], Path], None]
"""Copies the named files of a testbed into a folder."""
_NAME = "testbed"
logger = logging.getLogger(__name__)


def fetched(content_hash: str, names: Sequence[str], copy: Copy, job: str | None = None) -> Path:
    """Return the cached testbed with these files. The first process to ask fetches it.

    A `job` gets a copy of its own, which it can `discard` without harm to another sweep.
    """

    def fetch(folder: Path) -> None:
        logger.info("fetching a testbed of %d files into %s", len(names), folder.parent)
        copy([MANIFEST], folder)
        testbed = Testbed(folder)
        if testbed.content_hash != content_hash:
            raise InputError("the testbed has changed since the sweep began")
        _fill(testbed, [name for name in names if name != MANIFEST], copy)
        testbed.check_files()

    key = _key(content_hash, job or sorted(names))
    is_there = (cache_entry("testbeds", key) / _NAME).exists()
    cache_folder().mkdir(parents=True, exist_ok=True)
    # Fetches wait for each other, so that trials which start together share their files too.
    with nullcontext() if is_there else heartbeat.locked(cache_folder() / ".fetching"):
        return cached("testbeds", key, _NAME, fetch)


def _fill(testbed: Testbed, names: Sequence[str], copy: Copy) -> None:
    """Hard-link the files whose content the cache holds, and fetch each other content once.

    A file's space is so freed with the last testbed that has it.
    """
    hashes, held = testbed.manifest.files, _held_files()
    wanted = {hashes[name]: name for name in names if hashes[name] not in held}
    copy(list(wanted.values()), testbed.path)
    held |= {digest: testbed.path / name for digest, name in wanted.items()}
    for name in set(names) - set(wanted.values()):
        try:
            link(held[hashes[name]], within(testbed.path, name))
        except FileNotFoundError:  # its testbed has been discarded meanwhile
            copy([name], testbed.path)


def _held_files() -> dict[str, Path]:
    """Map the SHA-256 of each file of the fetched testbeds to its path."""
    held: dict[str, Path] = {}
    for entry in cache_entry("testbeds", "").glob("[!.]*"):
        with suppress(OSError, InputError):  # it is unfinished, or another user's
            files = Testbed(entry / _NAME).manifest.files
            paths = {digest: within(entry / _NAME, name) for name, digest in files.items()}
            held |= {digest: path for digest, path in paths.items() if path.is_file()}
    return held


def discard(content_hashes: Iterable[str], job: str) -> None:
    """Remove the copies of these testbeds that this machine has fetched for a job."""
    remove(*(cache_entry("testbeds", _key(each, job)) for each in content_hashes))


def _key(*parts: object) -> str:
    return hash_json(parts)[:24]


def open_remote(uri: str) -> Testbed:
    bucket = Bucket(uri)
    if MANIFEST not in (names := bucket.names()):
        raise InputError(f"{uri}: not a testbed, since it has no {MANIFEST}")
    with tempfile.TemporaryDirectory() as temporary, about(uri):
        bucket.fetch([MANIFEST], Path(temporary))
        remote = Testbed(Path(temporary))
        wanted = [name for name in (MANIFEST, *remote.manifest.files) if name in names]
        return Testbed(fetched(remote.content_hash, wanted, bucket.fetch))
