"""The schemas of trial reports, and of the JSON files in a run folder."""

from collections.abc import Collection
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator
from pydantic_core import from_json

from lacuna.auditing.masking import masked_record
from lacuna.auditing.scores import Scores
from lacuna.common.errors import Cause, InputError
from lacuna.common.files import hash_json
from lacuna.common.metrics import Metrics

FORMAT_VERSION = 4
METHOD_TABLES = "method"
"""The key in `Report.tables` of the tables that the method made, in place of a scorer's name."""

CANCELLED = "cancelled"
"""The error of a trial that `lacuna cancel` has ended."""

Status = Literal["done", "failed", "diverged", "pruned"]
KeepWeights = Literal["none", "passed", "front", "all"]


def spec_key(spec: dict[str, Any]) -> str:
    """Hash a trial's spec. A new trial takes this as its id."""
    return hash_json(spec)[:16]


def trial_id_of(start: str, ids: Collection[str]) -> str:
    """Return the one id that starts with what a user has typed."""
    matches = sorted(trial_id for trial_id in ids if start and trial_id.startswith(start))
    if len(matches) != 1:
        cause = f"the ids of {len(matches)} trials start" if matches else "no trial's id starts"
        raise InputError(f"{cause} with {start!r}")
    return matches[0]


class Report(Scores):
    """One item of a trial's stream. Only the last one has a status."""

    step: int | None = None
    steps: int | None = None
    """How many steps the trial will make, as far as is known."""
    request: int = 1
    """The deletion request that is being unlearned, counted from 1."""
    seconds: float | None = None
    scale: float | None = None
    """The scale that `scale: auto` has chosen, in the last report."""
    status: Status | None = None
    error: str | None = None
    trace: str | None = None
    cause: Cause | None = None


class TrialInfo(BaseModel):
    """The columns of results.parquet that say what a trial ran."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    trial_id: str
    """The trial's name, which stands as long as all that decides its weights does.

    That is the testbed's content, the field, the parameters and the code of the method and the
    localizer, the files that they read, the dtype and the seed.
    """
    testbed: str
    """The testbed's name."""
    n_params: int
    """The number of the model's weights."""
    field: str
    """The kind of fact that was forgotten."""
    name: str | None = None
    """The `name` of the trial's entry in `methods`, which is its label in tables and figures."""
    method: str
    """The method's name, or `NAME (external)` for a checkpoint that was made elsewhere."""
    localizer: str | None
    """The localizer's name, or null without one."""
    params: str
    """The hyperparameters as JSON, with their defaults.

    The localizer's keys start with `localizer.`. `requests` and `stop_after` are listed if set.
    """
    seed: int
    """The trial's seed."""
    oracle: bool
    """Whether the method or the localizer was given the true mask."""
    all_data: bool = False
    """Whether the method was given the base model and all of the kept data, as `retrain` is."""
    dtype: str
    """What the weights were rounded to before they were scored."""
    testbed_hash: str
    """A hash of the testbed's content."""
    validation: bool = False
    """Whether the trial forgot other people or another field than the sweep reports on."""
    tuning: bool = Field(default_factory=lambda columns: columns.get("validation", False))
    """Whether the trial only served to choose settings. It is then on no front."""
    mask_tuned: bool = False
    """Whether the search that proposed the trial saw figures of the true mask."""
    external: bool = False
    """Whether the trial only scored a checkpoint that was made elsewhere."""
    precision_noise: float | None = None
    """How far above 0.5 chance alone can take `precision` under this testbed's mask."""

    @field_validator("params")
    @classmethod
    def _is_json_object(cls, params: str) -> str:
        if not isinstance(from_json(params), dict):
            raise ValueError("expected a JSON object")
        return params

    @property
    def scale(self) -> Any:
        """The `scale` that was asked for."""
        return from_json(self.params).get("scale", 1.0)

    def sweep_keys(self, method: "Origin | None") -> dict[str, int]:
        """Return the sweep's keys among `params`. A plugin may have parameters of those names."""
        keys = {"requests", "stop_after"} - (method.defaults.keys() if method else set())
        return {key: value for key, value in from_json(self.params).items() if key in keys}


class TrialResult(BaseModel):
    """The stored record of a trial that has ended."""

    format_version: int = FORMAT_VERSION
    entry: TrialInfo
    spec: dict[str, Any] | None = None
    """All that decides the trial's weights."""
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
    def _has_ended(self) -> Self:
        if not self.last.status:
            raise ValueError("the last report has no status")
        return self

    def summary(self) -> "TrialResult":
        """Return a copy with only what the results table needs."""
        last = self.last.model_copy(update={"people": [], "tables": {}, "tests": [], "trace": None})
        return self.model_copy(update={"reports": [last]})

    def without_secrets(self) -> "TrialResult":
        return self if self.last.masked else self.model_validate(masked_record(self.model_dump()))

    @property
    def last(self) -> Report:
        return self.reports[-1]


class Origin(BaseModel):
    """How the command line names a testbed or a plugin, and the defaults that it can omit."""

    use: str
    defaults: dict[str, Any]
    family: str | None = None
    """The method of which this one is a variant, such as a plugin's base class."""
    synthetic: bool = False
    """Whether a testbed's people are invented."""
    scorers: dict[str, dict[str, Any]] = {}
    """Those parameters of the scorers on a testbed whose defaults depend on its size."""


class SearchedRange(BaseModel):
    """The numbers between which a sweep has varied one parameter of a method."""

    testbed_hash: str
    name: str | None = None
    method: str
    localizer: str | None
    parameter: str
    low: float
    high: float
    log: bool

    @property
    def search(self) -> dict[str, str]:
        """The columns that tell whose range this is, without the null ones."""
        keys = {"testbed_hash", "name", "method", "localizer"}
        return self.model_dump(include=keys, exclude_none=True)


class TimeLeft(BaseModel):
    """An estimate of the wall time until a sweep ends."""

    seconds: float
    complete: bool
    """Whether it covers all trials, and not only the searches' budgets of time."""


class RunManifest(BaseModel):
    """The file run.json, with the trials that the latest command asked for and their goal."""

    format_version: int = FORMAT_VERSION
    command: Literal["sweep", "run"]
    name: str
    scoring: str
    """A hash of the scorers' versions and parameters, and of the report intervals."""
    scorers: dict[str, dict[str, Any]]
    metrics: Metrics
    metrics_by_scorer: dict[str, list[str]] = {}
    """The names of each scorer's metrics, in its own order. Older folders do not have them."""
    objectives: list[str] = Field(min_length=1)
    require: dict[str, float]
    if_measured: list[str] = []
    """The bounds of `require` that a null meets."""
    trials: list[TrialInfo]
    origins: dict[str, Origin] = {}
    """The origins, under "testbed HASH" or a plugin's kind and name."""
    sweep_file: str | None = None
    """The run folder's copy of the latest command's sweep file, beside that of its plugins."""
    paths: list[str] = []
    """The data and models that the origins and the parameters name, from the run folder."""
    code: dict[str, str | None] = {}
    """A hash of each trial's code and input files. It is None where the folder does not say."""
    stored_ids: dict[str, str] | None = None
    """Maps the key of a spec to the id of its stored trial, where the two differ."""
    unasked: int = 0
    """The number of trials that the searches will still ask for, as far as is known."""
    time_left: TimeLeft | None = None
    searches: dict[str, list[dict[str, int | float]]] = {}
    """The points that each search has proposed, from which it resumes."""
    ranges: list[SearchedRange] = []
    minutes: float | None = None
    """Each search's budget of time, if that alone made the searches equal."""
    saves_weights: bool = False
    """Whether the latest command was to keep weights."""
    versions: dict[str, str] = {}
    """The versions of Python, this package and the main libraries in the latest command."""

    def is_synthetic(self, trial: TrialInfo) -> bool:
        """Return whether the people of a trial's testbed are known to be invented."""
        origin = self.origins.get(f"testbed {trial.testbed_hash}")
        return bool(origin and origin.synthetic)

    def origin_of(self, kind: str, trial: TrialInfo) -> Origin | None:
        """Return the origin of a trial's method or localizer. Merged folders may each have one."""
        key = f"{kind} {getattr(trial, kind)}"
        return self.origins.get(f"{key} {trial.trial_id}") or self.origins.get(key)

    def family_of(self, method: str) -> str:
        origin = self.origins.get(f"method {method}")
        return origin.family if origin and origin.family else method

    @property
    def expected(self) -> int:
        return len(self.trials) + self.unasked
