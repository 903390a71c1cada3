"""Fetches a remote testbed into this machine's cache, once."""

import logging
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from lacuna.common.cache import cache_entry, cached
from lacuna.common.errors import InputError, about
from lacuna.common.files import hash_json, remove
from lacuna.data.testbed import MANIFEST, Testbed
from orchestrator.storage.s3 import Bucket

Copy = Callable[[Sequence[str], Path], None]
"""Copies the named files of a testbed into a folder."""
logger = logging.getLogger(__name__)


def fetched(content_hash: str, names: Sequence[str], copy: Copy, job: str | None = None) -> Path:
    """Return the cached testbed with these files. The first process to ask fetches it.

    A `job` gets a copy of its own, which it can `discard` without harm to another sweep.
    """

    def fetch(folder: Path) -> None:
        logger.info("fetching a testbed of %d files into %s", len(names), folder.parent)
        copy(names, folder)
        testbed = Testbed(folder)
        if testbed.content_hash != content_hash:
            raise InputError("the testbed has changed since the sweep began")
        testbed.check_files()

    return cached("testbeds", _key(content_hash, job or sorted(names)), "testbed", fetch)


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
