"""A prefix in an S3 bucket. Credentials, region and endpoint come from AWS's usual variables."""

import threading
import time
import uuid
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any

from lacuna.common import heartbeat
from lacuna.common.errors import InputError, WorkError

SCHEME = "s3://"
_LOCK = ".lock"
_RENEW_S = 4.0
_STALE_S = 5 * _RENEW_S
_MISSING = {"404", "NoSuchKey"}
_TAKEN = {"PreconditionFailed", "ConditionalRequestConflict", *_MISSING}
_REFUSED = {"403", "AccessDenied", "InvalidAccessKeyId", "NoSuchBucket", "SignatureDoesNotMatch"}


def is_remote(place: str | Path) -> bool:
    return isinstance(place, str) and place.startswith(SCHEME)


class Bucket:
    def __init__(self, uri: str) -> None:
        import boto3  # takes a moment, and most runs need none

        self.uri = uri.rstrip("/")
        self._name, _, prefix = self.uri.removeprefix(SCHEME).partition("/")
        self._prefix = prefix and f"{prefix}/"
        self._lost = False
        with self._errors():
            self._client = boto3.session.Session().client("s3")

    @contextmanager
    def _errors(self) -> Iterator[None]:
        from boto3.exceptions import Boto3Error
        from botocore import exceptions

        try:
            yield
        except exceptions.ClientError as error:
            kind = InputError if _code(error) in _REFUSED else WorkError
            raise kind(f"{self.uri}: {error}") from None
        except (exceptions.NoCredentialsError, exceptions.ParamValidationError) as error:
            raise InputError(f"{self.uri}: {error}") from None
        except (exceptions.BotoCoreError, Boto3Error) as error:
            raise WorkError(f"{self.uri}: {error}") from None

    def names(self, start: str = "") -> list[str]:
        """Return the objects whose names begin with `start`."""
        return list(self.sizes(start))

    def sizes(self, start: str = "") -> dict[str, int]:
        with self._errors():
            paginator = self._client.get_paginator("list_objects_v2")
            pages = paginator.paginate(Bucket=self._name, Prefix=self._prefix + start)
            sizes = {e["Key"]: e["Size"] for page in pages for e in page.get("Contents", ())}
        return {k.removeprefix(self._prefix): n for k, n in sizes.items() if not k.endswith("/")}

    def fetch(self, names: Iterable[str], folder: Path) -> None:
        def download(name: str) -> None:
            file, key = within(folder, name), self._prefix + name
            file.parent.mkdir(parents=True, exist_ok=True)
            self._client.download_file(self._name, key, str(file), Callback=heartbeat.beat)

        with self._errors(), ThreadPoolExecutor(8) as pool:
            list(pool.map(download, names))

    def store(self, file: Path, name: str) -> None:
        if self._lost:
            raise WorkError(f"{self.uri}: another command has taken this folder over")
        with self._errors():
            key = self._prefix + name
            self._client.upload_file(str(file), self._name, key, Callback=heartbeat.beat)

    def remove(self, names: Iterable[str]) -> None:
        with self._errors():
            for name in names:
                self._client.delete_object(Bucket=self._name, Key=self._prefix + name)

    @contextmanager
    def claim(self, busy: str) -> Iterator[None]:
        """Lock the prefix. Its holder keeps rewriting the lock, so an unchanging one is stale."""
        with self._errors():
            tag = self._lock(None) or self._take_over()
        if not tag:
            raise InputError(busy)
        leaving = threading.Event()
        renewing = threading.Thread(target=self._renew, args=(tag, leaving), daemon=True)
        renewing.start()
        try:
            yield
        finally:
            leaving.set()
            renewing.join()
            if not self._lost:
                with suppress(WorkError):  # it goes stale by itself
                    self.remove([_LOCK])

    def _lock(self, tag: str | None) -> str | None:
        """Write the lock if it still has the ETag `tag`, and return its new ETag."""
        condition = {"IfMatch": tag} if tag else {"IfNoneMatch": "*"}
        body = uuid.uuid4().hex.encode()
        return self._tag(_TAKEN, self._client.put_object, Body=body, **condition)

    def _tag(self, expected: set[str], call: Any, **keys: Any) -> str | None:
        try:
            return call(Bucket=self._name, Key=self._prefix + _LOCK, **keys)["ETag"]
        except self._client.exceptions.ClientError as error:
            if _code(error) not in expected:
                raise
            return None

    def _take_over(self) -> str | None:
        first, deadline = self._tag(_MISSING, self._client.head_object), time.monotonic() + _STALE_S
        while time.monotonic() < deadline:
            time.sleep(1)
            if (now := self._tag(_MISSING, self._client.head_object)) != first or not now:
                return None if now else self._lock(None)
        return self._lock(first)

    def _renew(self, tag: str | None, leaving: threading.Event) -> None:
        while not self._lost and not leaving.wait(_RENEW_S):
            with suppress(InputError, WorkError), self._errors():  # the next try may get through
                tag = self._lock(tag)
                self._lost = not tag


def within(folder: Path, name: str) -> Path:
    """Return the path of a fetched file, and refuse a name that leaves `folder`."""
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts:
        raise InputError(f"{name!r} lies outside its folder")
    return folder / path


def _code(error: Any) -> str:
    return error.response["Error"]["Code"]
