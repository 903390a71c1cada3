"""The keys of a sweep file."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    StrictFloat,
    model_validator,
)

from lacuna.common.settings import LISTED, Settings, expanded
from lacuna.distributed.ranks import ParallelConfig
from lacuna.modeling.models import Dtype
from orchestrator.cli.options import DEFAULT_SCORERS
from orchestrator.config.search import Search
from orchestrator.results.records import KeepWeights
from testbeds.targets.settings import Target

# Reads a key with nothing after it as `{}`.
_EMPTY = BeforeValidator(lambda value: {} if value is None else value)
_SOME = Field(min_length=1)

Seed = Annotated[int, Field(ge=0, lt=2**32, strict=True)]


class Use(Settings):
    use: str
    params: Annotated[dict[str, Any], _EMPTY] = Field(default_factory=dict)


class SweptUse(Use):
    space: Literal["default"] | None = None
    """Tries the class's own values for each parameter that `params` leaves open."""


class MethodUse(SweptUse):
    localizer: Annotated[SweptUse | None, expanded("use")] = None


Automatic = Literal["ranks", "gpus", "zero", "offload", "activation_checkpointing"]


class TestbedUse(ParallelConfig, Target):
    """With `probes`, `use` is a model."""

    name: str | None = None
    """What results call it. The default is its folder's name."""
    gpus: Annotated[float, Field(ge=0, le=1)] | None = None
    """For each rank. The default is 1 wherever there are GPUs."""
    auto: tuple[Automatic, ...] = ()
    """The keys that were `auto`. `auto: true` stands for all that are not given."""

    @model_validator(mode="before")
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

    @model_validator(mode="after")
    def _whole_gpus(self) -> Self:
        if self.gpus and self.gpus < 1 and self.ranks > 1:
            raise ValueError("gpus: a fraction needs ranks: 1, since NCCL gives each rank a card")
        return self

    @property
    def layout(self) -> ParallelConfig:
        """With the defaults in place of `auto`."""
        return ParallelConfig(**self.model_dump(include=set(ParallelConfig.model_fields)))


class Tracker(Use):
    use: Literal["tensorboard", "mlflow", "wandb"]


class SweepFile(Settings):
    name: Annotated[str, _SOME] | None = None
    testbeds: Annotated[list[Annotated[TestbedUse, expanded("use")]], _SOME, LISTED]
    methods: Annotated[list[Annotated[MethodUse, expanded("use")]], _SOME, LISTED]
    field: str | None = None
    seeds: Annotated[list[Seed], _SOME, LISTED] = Field(default=[0])
    search: Annotated[Search, expanded("kind")] = Search()
    scorers: Annotated[list[Annotated[Use, expanded("use")]], _SOME, LISTED] = Field(
        default=[Use(use=name) for name in DEFAULT_SCORERS.split(",")]
    )
    objectives: Annotated[list[str], LISTED] = Field(default=["forgetting", "precision"])
    require: Annotated[dict[str, StrictFloat], _EMPTY] = Field(
        default={"retain": 0.9, "utility": 0.9}
    )
    keep_weights: KeepWeights = "none"
    dtype: Dtype | None = None
    report_every: PositiveInt = 10
    attack_every: PositiveInt | None = None
    checkpoint_minutes: NonNegativeFloat = 30
    hang_minutes: PositiveFloat = 30
    track: Annotated[list[Annotated[Tracker, expanded("use")]], LISTED] = Field(
        default=[Tracker(use="tensorboard")]
    )

    def tracks(self, name: str) -> bool:
        return any(each.use == name for each in self.track)
