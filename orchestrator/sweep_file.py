"""The keys of a sweep file."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PositiveInt, StrictFloat

from lacuna.models import Dtype
from lacuna.ranks import Layout
from lacuna.settings import LISTED, Settings, expanded
from orchestrator.options import DEFAULT_SCORERS
from orchestrator.records import KeepWeights
from testbeds.targets.settings import Target

# Reads a key with nothing after it as `{}`.
_EMPTY = BeforeValidator(lambda value: {} if value is None else value)
_SOME = Field(min_length=1)

Seed = Annotated[int, Field(ge=0, lt=2**32, strict=True)]


class Use(Settings):
    use: str
    params: Annotated[dict[str, Any], _EMPTY] = Field(default_factory=dict)


class ToolUse(Use):
    space: Literal["default"] | None = None
    """Tries the class's own values for each parameter that `params` leaves open."""


class MethodUse(ToolUse):
    localizer: Annotated[ToolUse | None, expanded("use")] = None


class TestbedUse(Layout, Target):
    """With `probes`, `use` is a model."""

    name: str | None = None
    """What results call it. The default is its folder's name."""


class Search(Settings):
    kind: Literal["grid"] = "grid"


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
