"""What trials report, and what a run folder stores about them."""

import errno
import re
import traceback
from typing import Any, Literal

from pydantic import BaseModel

from lacuna.common.errors import Diverged, Pruned, describe
from lacuna.common.settings import Direction

FORMAT_VERSION = 1
OF_METHOD = "method"
"""Stands in for a scorer's name, for the tables that the method made."""

Status = Literal["done", "failed", "diverged", "pruned"]
KeepWeights = Literal["none", "front", "all"]
Cause = Literal["memory", "lost", "disk"]
"""Of a failure that is none of the trial's making. What is lost is a process or a connection."""

# PyTorch, its backends and safetensors tell of these only in words.
_CAUSES: dict[Cause, str] = {
    "disk": f"No space left on device|Disk quota exceeded|os error {errno.ENOSPC}",
    "memory": r"MemoryError|out of memory|can't allocate memory|bad_alloc",
    "lost": r"Dist(Backend|Network|Store)Error|gloo/transport|^rank \d+ died",
}


class Report(BaseModel):
    """One item of a trial's stream. The last one, and only that, has a status."""

    step: int | None = None
    steps: int | None = None
    """How many steps the trial will make, as far as is known."""
    seconds: float | None = None
    values: dict[str, float | None] = {}
    people: list[dict[str, Any]] = []
    reasons: dict[str, str] = {}
    """Why a value is null."""
    tables: dict[str, dict[str, list[dict[str, Any]]]] = {}
    """By scorer and name."""
    status: Status | None = None
    error: str | None = None
    trace: str | None = None
    cause: Cause | None = None

    @property
    def metrics(self) -> dict[str, float]:
        return {name: value for name, value in self.values.items() if value is not None}

    @classmethod
    def of_failure(cls, error: BaseException, seconds: float | None = None) -> "Report":
        if isinstance(error, Pruned):
            return cls(status="pruned", error=str(error), seconds=seconds)
        text = describe(error)
        return cls(
            status="diverged" if isinstance(error, Diverged) else "failed",
            error=text,
            cause=next((cause for cause, words in _CAUSES.items() if re.search(words, text)), None),
            trace="".join(traceback.format_exception(error)),
            seconds=seconds,
        )


class TrialInfo(BaseModel):
    """A trial of the run: the columns of results.parquet that say what ran."""

    trial_id: str
    testbed: str
    n_params: int
    field: str
    method: str
    localizer: str | None
    params: str
    seed: int
    oracle: bool
    dtype: str
    testbed_hash: str
    validation: bool = False
    mask_tuned: bool = False


class TrialResult(BaseModel):
    """A trial that has ended."""

    format_version: int = FORMAT_VERSION
    entry: TrialInfo
    keep_weights: KeepWeights
    """The setting under which this run of the trial saved its weights."""
    scorers: dict[str, str] = {}
    """A hash of each scorer's version and parameters."""
    intervals: tuple[int, int | None] | None = None
    """`report_every` and `attack_every`."""
    stopper: str | None = None
    """A hash of the early-stopping rule that it ran under."""
    setbacks: list[str] = []
    """Why earlier tries of it failed."""
    reports: list[Report]

    def brief(self) -> "TrialResult":
        """With only what the results table needs."""
        last = self.last.model_copy(update={"people": [], "tables": {}, "trace": None})
        return self.model_copy(update={"reports": [last]})

    @property
    def last(self) -> Report:
        return self.reports[-1]


class Origin(BaseModel):
    """How a command line names a testbed or a plugin, and what it need not spell out."""

    use: str
    defaults: dict[str, Any]
    synthetic: bool = False
    """Whether a testbed's people are invented."""


class RunManifest(BaseModel):
    """run.json: the trials that the latest command asked for, and how to judge them."""

    format_version: int = FORMAT_VERSION
    command: Literal["sweep", "run"]
    name: str
    scoring: str
    """A hash of the scorers' versions and parameters, and of the report intervals."""
    scorers: dict[str, dict[str, Any]]
    metrics: dict[str, Direction | None]
    objectives: list[str]
    require: dict[str, float]
    trials: list[TrialInfo]
    origins: dict[str, Origin] = {}
    """By "testbed HASH", or a plugin's kind and name."""
    unasked: int = 0
    """How many more trials its searches will ask for, as far as is known."""
    searches: dict[str, list[dict[str, int | float]]] = {}
    """The points that each search has proposed, so that it goes on from them."""
    versions: dict[str, str] = {}
    """Of Python, this package and the main libraries, where the latest command ran."""

    @property
    def expected(self) -> int:
        return len(self.trials) + self.unasked
