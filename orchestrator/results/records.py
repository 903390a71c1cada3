"""The schemas of trial reports, and of the JSON files in a run folder."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator
from pydantic_core import from_json

from lacuna.api.hypothesis import LINKAGE, HypothesisTest
from lacuna.api.people import NO_ATTACK, NOBODY_FORGOTTEN, PersonRow, resurfacing
from lacuna.auditing.verdict import Verdict, judge
from lacuna.common.errors import Cause
from lacuna.common.metrics import CHANCE, Metrics, MetricValues

FORMAT_VERSION = 2
EXTERNAL = " (external)"
"""Ends the name of the method of a checkpoint that was made elsewhere."""
METHOD_TABLES = "method"
"""The key in `Report.tables` of the tables that the method made, in place of a scorer's name."""
_NEEDS = {
    "mask.safetensors": "mask.safetensors",
    "pre": "testbed's pre/",
    "twin": "testbed's twin/",
    "reference": "reference",
}
"""The words by which a null's reason in format 1 names each optional part of a testbed."""

Status = Literal["done", "failed", "diverged", "pruned"]
KeepWeights = Literal["none", "front", "all"]


class Report(BaseModel):
    """One item of a trial's stream. Only the last one has a status."""

    step: int | None = None
    steps: int | None = None
    """How many steps the trial will make, as far as is known."""
    request: int = 1
    """The deletion request that is being unlearned, counted from 1."""
    seconds: float | None = None
    values: MetricValues = {}
    people: list[PersonRow] = []
    reasons: dict[str, str] = {}
    """Maps a metric to the reason why it is null."""
    tables: dict[str, dict[str, list[dict[str, Any]]]] = {}
    """The detail tables, by scorer and name."""
    tests: list[HypothesisTest] = []
    verdict: Verdict | None = None
    evidence: str | None = None
    status: Status | None = None
    error: str | None = None
    trace: str | None = None
    cause: Cause | None = None

    @property
    def metrics(self) -> dict[str, float]:
        return {name: value for name, value in self.values.items() if value is not None}

    def add_resurfacing(self) -> None:
        """Compute `resurfacing` over all attacks, from the rows in `people`."""
        self.values["resurfacing"] = share = resurfacing(self.people)
        reason = self.reasons.pop("resurfacing", None)
        if share is None:  # why an attack could not run matters only if no other attack ran
            ran = any(row.attack != NO_ATTACK and row.leaked is not None for row in self.people)
            self.reasons["resurfacing"] = reason if reason and not ran else NOBODY_FORGOTTEN

    def add_verdict(self) -> None:
        """Compute `linkage_attacked`, the verdict and its evidence from all scorers' results."""
        if (key := "linkage_attacked") in self.values:
            after = [t.statistic for t in self.tests if t.attack and t.statistic is not None]
            self.values[key] = max(after, key=lambda auc: abs(auc - CHANCE), default=None)
            self.reasons[key] = self.reasons.get(LINKAGE, "no attack changed the weights")
            if after:
                del self.reasons[key]
        self.verdict, self.evidence = judge(self.values, self.reasons, self.people, self.tests)


class TrialInfo(BaseModel):
    """The columns of results.parquet that say what a trial ran."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    trial_id: str
    """A hash of all that decides the trial's weights.

    That is the testbed's content, the field, the parameters and the code of the method and the
    localizer, the files that they read, the dtype and the seed.
    """
    testbed: str
    """The testbed's name."""
    n_params: int
    """The number of the model's weights."""
    field: str
    """The kind of fact that was forgotten."""
    method: str
    """The method's name, or `NAME (external)` for a checkpoint that was made elsewhere."""
    localizer: str | None
    """The localizer's name, or null without one."""
    params: str
    """The hyperparameters as JSON, with their defaults.

    The localizer's keys start with `localizer.`. `requests`, `open_unlearning` and the keys of SAM
    and LAT are listed only where they are not at their defaults.
    """
    seed: int
    """The trial's seed."""
    oracle: bool
    """Whether the method or the localizer was given the true mask."""
    dtype: str
    """What the weights were rounded to before they were scored."""
    testbed_hash: str
    """A hash of the testbed's content."""
    validation: bool = False
    """Whether the trial only served to choose settings, on other people or another field."""
    mask_tuned: bool = False
    """Whether the search that proposed the trial saw figures of the true mask."""

    @field_validator("params")
    @classmethod
    def _is_json_object(cls, params: str) -> str:
        if not isinstance(from_json(params), dict):
            raise ValueError("expected a JSON object")
        return params


class TrialResult(BaseModel):
    """The stored record of a trial that has ended."""

    format_version: int = FORMAT_VERSION
    entry: TrialInfo
    keep_weights: KeepWeights
    """The setting under which this run of the trial saved its weights."""
    scorers: dict[str, str] = {}
    """A hash of each scorer's version and parameters."""
    intervals: tuple[int, int | None] | None = None
    """The sweep's `report_every` and `attack_every`."""
    stopper: str | None = None
    """The signature of the pruner that the trial ran under."""
    setbacks: list[str] = []
    """The errors of the trial's earlier attempts."""
    absent: list[str] = []
    """The optional parts of the testbed, such as its mask, that were missing at scoring."""
    reports: list[Report] = Field(min_length=1)

    @model_validator(mode="after")
    def _complete(self) -> Self:
        """Work out the verdict and the absent parts, which format 1 does not store."""
        if not self.last.status:
            raise ValueError("the last report has no status")
        if self.last.status == "done" and not self.last.verdict:
            self.last.add_verdict()
        if self.format_version == 1:
            reasons = " ".join(self.last.reasons.values())
            self.absent = [part for part, words in _NEEDS.items() if words in reasons]
        return self

    def summary(self) -> "TrialResult":
        """Return a copy with only what the results table needs."""
        last = self.last.model_copy(update={"people": [], "tables": {}, "tests": [], "trace": None})
        return self.model_copy(update={"reports": [last]})

    @property
    def last(self) -> Report:
        return self.reports[-1]


class Origin(BaseModel):
    """How the command line names a testbed or a plugin, and the defaults that it can omit."""

    use: str
    defaults: dict[str, Any]
    synthetic: bool = False
    """Whether a testbed's people are invented."""


class RunManifest(BaseModel):
    """The file run.json, with the trials that the latest command asked for and their goal."""

    format_version: int = FORMAT_VERSION
    command: Literal["sweep", "run"]
    name: str
    scoring: str
    """A hash of the scorers' versions and parameters, and of the report intervals."""
    scorers: dict[str, dict[str, Any]]
    metrics: Metrics
    objectives: list[str]
    require: dict[str, float]
    trials: list[TrialInfo]
    origins: dict[str, Origin] = {}
    """The origins, under "testbed HASH" or a plugin's kind and name."""
    code: dict[str, str] = {}
    """A hash of each trial's code and input files, unless they are all those of release 0.1.0."""
    unasked: int = 0
    """The number of trials that the searches will still ask for, as far as is known."""
    searches: dict[str, list[dict[str, int | float]]] = {}
    """The points that each search has proposed, from which it resumes."""
    versions: dict[str, str] = {}
    """The versions of Python, this package and the main libraries in the latest command."""

    @model_validator(mode="after")
    def _only_declared_synthetic(self) -> Self:
        if self.format_version == 1:  # it took any probe set in TOFU's layout for synthetic
            for key in {f"testbed {t.testbed_hash}" for t in self.trials if t.field == "facts"}:
                if key in self.origins:
                    self.origins[key].synthetic = False
        return self

    @property
    def expected(self) -> int:
        return len(self.trials) + self.unasked
