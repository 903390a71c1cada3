"""How a running command and other commands talk through its run folder, on a disk or in S3.

The running command keeps rewriting what it is doing, and looks for requests. Each request is an
empty file, which is named `drain` or after the trial to cancel.
"""

import os
import socket
import threading
import time
import uuid
from contextlib import suppress
from typing import Self

import psutil
from pydantic import BaseModel, Field, ValidationError

from lacuna.common.errors import InputError, WorkError
from lacuna.common.files import write_text
from orchestrator.results.records import TimeLeft
from orchestrator.storage.run_folder import WORKING, RunFolder

DRAIN = "drain"
_FILE = ".activity.json"
_ON_DISK_S, _IN_S3_S = 1, 5
"""The seconds between two writes."""
_STALE_S = 120
"""A command on another machine has ended if it is silent for so long."""


class RunningTrial(BaseModel):
    trial_id: str
    testbed: str
    method: str
    """The method's label, with its settings and its seed."""
    step: int | None
    steps: int | None
    seconds: float


class Activity(BaseModel):
    """What a command is doing now."""

    token: str = Field(default_factory=lambda: uuid.uuid4().hex)
    """Tells this command's requests from those that an earlier command left."""
    host: str = Field(default_factory=socket.gethostname)
    pid: int = Field(default_factory=os.getpid)
    written: float = 0
    running: list[RunningTrial] = []
    draining: bool = False
    time_left: TimeLeft | None = None

    @property
    def requests(self) -> str:
        return f"{WORKING}/{self.token}.requests/"

    @classmethod
    def read(cls, folder: RunFolder) -> "Activity | None":
        """Return the activity of the command that runs in a folder, if one does."""
        if folder.bucket:
            folder.bucket.fetch(folder.bucket.names(_FILE), folder.path)
        try:
            activity = cls.model_validate_json((folder.path / _FILE).read_bytes())
        except (OSError, ValidationError):
            return None
        was_killed = activity.host == socket.gethostname() and not psutil.pid_exists(activity.pid)
        return None if was_killed or time.time() > activity.written + _STALE_S else activity

    def request(self, folder: RunFolder, name: str) -> None:
        write_text(folder.path / self.requests / name, "")
        folder.publish(self.requests + name)


class Announcer:
    """Writes `activity` and collects `requests` in a thread, since the command may be busy."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder, self._leaving = folder, threading.Event()
        self._thread = threading.Thread(target=self._repeat, daemon=True)
        self.activity = Activity()
        self.requests: set[str] = set()

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._leaving.set()
        self._thread.join()
        with suppress(OSError, InputError, WorkError):  # it goes stale by itself
            (self._folder.path / _FILE).unlink(missing_ok=True)
            if bucket := self._folder.bucket:
                bucket.remove([_FILE, *bucket.names(f"{WORKING}/")])

    def _repeat(self) -> None:
        folder, waited = self._folder, 0
        while not self._leaving.wait(waited):
            with suppress(OSError, InputError, WorkError):  # the next try may get through
                self.activity.written = time.time()
                write_text(folder.path / _FILE, self.activity.model_dump_json())
                folder.publish(_FILE)
                self.requests = self._listed()
            waited = _IN_S3_S if folder.bucket else _ON_DISK_S

    def _listed(self) -> set[str]:
        folder, start = self._folder, self.activity.requests
        if folder.bucket:
            return {name.removeprefix(start) for name in folder.bucket.names(start)}
        return {file.name for file in (folder.path / start).glob("[!.]*")}
