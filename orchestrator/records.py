"""What trials report, and what a run folder stores about them."""

import traceback
from typing import Any, Literal

from pydantic import BaseModel

from lacuna.errors import Diverged, describe

FORMAT_VERSION = 1
OF_METHOD = "method"
"""Stands in for a scorer's name, for the tables that the method made."""

Status = Literal["done", "failed", "diverged", "pruned"]
Direction = Literal["higher", "lower"]
KeepWeights = Literal["none", "front", "all"]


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

    @classmethod
    def of_failure(cls, error: BaseException, seconds: float | None = None) -> "Report":
        return cls(
            status="diverged" if isinstance(error, Diverged) else "failed",
            error=describe(error),
            trace="".join(traceback.format_exception(error)),
            seconds=seconds,
        )


class Entry(BaseModel):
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


class Record(BaseModel):
    """A trial that has ended."""

    format_version: int = FORMAT_VERSION
    entry: Entry
    keep_weights: KeepWeights
    """The setting under which this run of the trial saved its weights."""
    scorers: dict[str, str] = {}
    """A hash of each scorer's version and parameters."""
    intervals: tuple[int, int | None] | None = None
    """`report_every` and `attack_every`."""
    reports: list[Report]

    @property
    def last(self) -> Report:
        return self.reports[-1]


class Index(BaseModel):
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
    trials: list[Entry]
