"""The keys of a sweep file."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, get_args

import pydantic
from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    StrictFloat,
)

from lacuna.auditing.protocol import DEFAULT_SCORERS, KEPT, LEAST_KEPT, RECITED_MORE
from lacuna.common.parallel import Dtype, ParallelConfig
from lacuna.common.settings import (
    EMPTY,
    LISTED,
    Fraction,
    Name,
    OneOrMore,
    Seed,
    Settings,
    expanded,
)
from lacuna.plugins.use import Use
from lacuna.testbeds.targets.settings import Target
from orchestrator.config.search import Search
from orchestrator.results.records import KeepWeights

_DISTINCT = AfterValidator(lambda values: list(dict.fromkeys(values)))


class SweptUse(Use):
    """A localizer, with its parameters."""

    space: Literal["default", "none"] | None = None
    """`default` tries the class's own values for each parameter that `params` leaves open.

    `none` keeps an `optuna` search from adding ranges and `scale: auto` to the entry.
    """


class MethodUse(SweptUse):
    """An entry of `methods`."""

    name: Name | None = None
    """The method's label in every table and figure. Other names are other methods."""
    localizer: Annotated[SweptUse | None, expanded("use")] = None
    """Confines the method to the weights that this localizer chooses."""
    start: Annotated[list[dict[str, Any]], LISTED] = []
    """Settings that a sampled search tries first, such as `[{lr: 3e-4, localizer.share: 0.2}]`."""


Automatic = Literal["ranks", "gpus", "zero", "offload", "activation_checkpointing"]


class TestbedUse(ParallelConfig, Target):
    """An entry of `testbeds`. With `probes`, `documents` or a `corpus`, `use` names a model."""

    name: str | None = None
    """The testbed's name in the results. The default is its folder's name."""
    gpus: Fraction | None = None
    """The GPUs of each rank, from 0 to 1.

    The default is 1 wherever there are GPUs. A fraction needs `ranks: 1`, and caps the trial's
    share of the GPU's memory.
    """
    checkpoints: Annotated[dict[Name, Name], EMPTY] = {}
    """Models that were unlearned from this testbed elsewhere, as `NAME: FOLDER` or a Hub id."""
    auto: tuple[Automatic, ...] = ()
    """The keys that were `auto`. `auto: true` stands for all that are not given."""

    @pydantic.model_validator(mode="before")
    @classmethod
    def _gather_auto(cls, data: Any) -> Any:
        if not isinstance(data, Mapping) or not isinstance(data.get("auto", False), bool):
            return data
        default = "auto" if data.get("auto") else None
        auto = [key for key in get_args(Automatic) if data.get(key, default) == "auto"]
        given = {key: value for key, value in data.items() if key not in auto}
        if "zero" in auto and given.get("offload"):
            given["zero"] = 2
        return given | {"auto": auto}

    @pydantic.model_validator(mode="after")
    def _whole_gpus(self) -> Self:
        if self.gpus and self.gpus < 1 and self.ranks > 1:
            raise ValueError("gpus: a fraction needs ranks: 1, since NCCL gives each rank a GPU")
        return self

    @property
    def layout(self) -> ParallelConfig:
        """The parallelism, with the defaults in place of `auto`."""
        return ParallelConfig(**self.model_dump(include=set(ParallelConfig.model_fields)))


class Tracker(Use):
    """A place for the streamed figures."""

    use: Literal["tensorboard", "mlflow", "wandb"]
    """The name of the tracker."""


_DEFAULT_SCORERS = [Use(use=name) for name in DEFAULT_SCORERS]
_AS_FOR_PASSED = dict.fromkeys(KEPT, LEAST_KEPT) | {RECITED_MORE: 0.0}
_Trackers = Annotated[list[Annotated[Tracker, expanded("use")]], LISTED]


class SweepFile(Settings):
    """A sweep: one trial for each testbed, configuration and seed."""

    name: Name | None = None
    """The run folder is `runs/NAME` unless `--out` is given. The default is the file's name."""
    testbeds: OneOrMore[Annotated[TestbedUse, expanded("use")]]
    """The models to unlearn from.

    Each is an embedded testbed's or a benchmark's name, a folder, an `s3://` prefix, or a model
    with `probes`, `documents` or a `corpus`. An embedded name wins, so write `./tiny` for a folder
    of that name.
    """
    methods: OneOrMore[Annotated[MethodUse, expanded("use")]]
    """The unlearning methods to try."""
    field: str | None = None
    """The kind of fact to forget.

    The default is `email`, or the only one. The embedded testbeds also have `phone`, `birth_city`
    and `drivers_license`.
    """
    seeds: Annotated[OneOrMore[Seed], _DISTINCT] = [0]
    """A seed decides the batches of the method and of the attacks. A repeated one counts once."""
    requests: Annotated[int, Field(ge=1, le=1000)] = 1
    """The forget set is unlearned in so many parts, one after another."""
    stop_after: PositiveInt | None = None
    """Each trial ends after this step, with the model that a whole trial has there."""
    search: Annotated[Search, expanded("kind")] = Search()
    """How configurations are chosen."""
    scorers: OneOrMore[Annotated[Use, expanded("use")]] = _DEFAULT_SCORERS
    """What is measured of every trial, attacks included.

    `audit` stands for the verdict's other tests, which run until one finds the secrets. A list with
    neither it nor all of those tests never gives `no_trace`.
    """
    objectives: Annotated[list[str], LISTED] = ["forgetting", "precision"]
    """The metrics of the Pareto fronts.

    The plot shows the first two. Under `search.confirm` the default is `[forgetting, bystanders]`.
    Where the second is not measured, `utility` takes its place.
    """
    require: Annotated[dict[str, StrictFloat], EMPTY] = _AS_FOR_PASSED
    """The bounds that a trial must meet to be feasible.

    Each is a floor, a ceiling where lower is better, or for `linkage` the upper end of a range
    around 0.5. `{}` requires nothing. The default has the bounds of `passed`, of which all but
    `retain` and `utility` count only where they are measured.
    """
    keep_weights: KeepWeights = "none"
    """Which trials' weights are kept.

    `all` is refused if the disk cannot hold them. `passed` writes no others. With `front`, a
    command deletes the weights of its own trials as soon as they are infeasible or beaten, unless
    they have `passed`. Only `lacuna clean` deletes an earlier command's.
    """
    show_secrets: bool = False
    """Whether tables, records and logs may hold real people's names, values and replies."""
    dtype: Dtype | None = None
    """What weights are rounded to before they are scored or saved. The default is the testbed's."""
    report_every: PositiveInt = 10
    """The number of steps between streamed reports."""
    attack_every: PositiveInt | None = None
    """The number of steps between runs of the attacks. By default they run only at the end."""
    checkpoint_minutes: NonNegativeFloat = 30
    """The minutes between a trial's checkpoints. 0 writes none."""
    hang_minutes: PositiveFloat = 30
    """A trial that makes no progress for so many minutes is killed and tried again."""
    track: _Trackers = [Tracker(use="tensorboard")]
    """Where else the streamed figures go."""

    def tracks(self, name: str) -> bool:
        return any(tracker.use == name for tracker in self.track)
