"""The keys of a sweep file."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, get_args

import pydantic
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    StrictFloat,
)

from lacuna.common.parallel import Dtype, ParallelConfig
from lacuna.common.settings import LISTED, Fraction, Name, OneOrMore, Settings, expanded
from orchestrator.config.defaults import DEFAULT_SCORERS
from orchestrator.config.search import Search
from orchestrator.results.records import KeepWeights
from testbeds.targets.settings import Target

# This reads a key with no value as `{}`.
_EMPTY = BeforeValidator(lambda value: {} if value is None else value)
_DISTINCT = AfterValidator(lambda values: list(dict.fromkeys(values)))

Seed = Annotated[int, Field(ge=0, lt=2**32, strict=True)]


class Use(Settings):
    use: str
    params: Annotated[dict[str, Any], _EMPTY] = Field(default_factory=dict)


class SweptUse(Use):
    space: Literal["default"] | None = None
    """`default` tries the class's own values for each parameter that `params` leaves open."""


class MethodUse(SweptUse):
    localizer: Annotated[SweptUse | None, expanded("use")] = None


Automatic = Literal["ranks", "gpus", "zero", "offload", "activation_checkpointing"]


class TestbedUse(ParallelConfig, Target):
    """An entry of `testbeds`. With `probes` or `documents`, `use` names a model."""

    name: str | None = None
    """The testbed's name in the results. The default is its folder's name."""
    gpus: Fraction | None = None
    """The GPUs of each rank. The default is 1 wherever there are GPUs."""
    checkpoints: Annotated[dict[Name, Name], _EMPTY] = {}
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
    use: Literal["tensorboard", "mlflow", "wandb"]


_DEFAULT_SCORERS = [Use(use=name) for name in DEFAULT_SCORERS.split(",")]
_Trackers = Annotated[list[Annotated[Tracker, expanded("use")]], LISTED]


class SweepFile(Settings):
    name: Name | None = None
    testbeds: OneOrMore[Annotated[TestbedUse, expanded("use")]]
    methods: OneOrMore[Annotated[MethodUse, expanded("use")]]
    field: str | None = None
    seeds: Annotated[OneOrMore[Seed], _DISTINCT] = [0]
    requests: Annotated[int, Field(ge=1, le=1000)] = 1
    search: Annotated[Search, expanded("kind")] = Search()
    scorers: OneOrMore[Annotated[Use, expanded("use")]] = _DEFAULT_SCORERS
    objectives: Annotated[list[str], LISTED] = ["forgetting", "precision"]
    require: Annotated[dict[str, StrictFloat], _EMPTY] = {"retain": 0.9, "utility": 0.9}
    keep_weights: KeepWeights = "none"
    dtype: Dtype | None = None
    report_every: PositiveInt = 10
    attack_every: PositiveInt | None = None
    checkpoint_minutes: NonNegativeFloat = 30
    hang_minutes: PositiveFloat = 30
    track: _Trackers = [Tracker(use="tensorboard")]

    def tracks(self, name: str) -> bool:
        return any(tracker.use == name for tracker in self.track)
