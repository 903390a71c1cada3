"""The keys of a sweep file."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PositiveInt, StrictFloat

from lacuna.models import Dtype
from lacuna.ranks import Layout
from lacuna.settings import Settings
from orchestrator.records import KeepWeights


def _expanded(key: str) -> BeforeValidator:
    """Read `x` as `{key: x}`."""
    return BeforeValidator(lambda value: {key: value} if isinstance(value, str) else value)


# Reads `x` as `[x]`.
_LISTED = BeforeValidator(
    lambda value: [value] if isinstance(value, str | int | Mapping) else value
)
# Reads a key with nothing after it as `{}`.
_EMPTY = BeforeValidator(lambda value: {} if value is None else value)
_SOME = Field(min_length=1)

Seed = Annotated[int, Field(ge=0, lt=2**32, strict=True)]


class Use(Settings):
    use: str
    params: Annotated[dict[str, Any], _EMPTY] = Field(default_factory=dict)


class MethodUse(Use):
    localizer: Annotated[Use | None, _expanded("use")] = None


class TestbedUse(Layout):
    use: str
    name: str | None = None
    """What results call it. The default is its folder's name."""


class Search(Settings):
    kind: Literal["grid"] = "grid"


class SweepFile(Settings):
    name: Annotated[str, _SOME] | None = None
    testbeds: Annotated[list[Annotated[TestbedUse, _expanded("use")]], _SOME, _LISTED]
    methods: Annotated[list[Annotated[MethodUse, _expanded("use")]], _SOME, _LISTED]
    field: str = "email"
    seeds: Annotated[list[Seed], _SOME, _LISTED] = Field(default=[0])
    search: Annotated[Search, _expanded("kind")] = Search()
    scorers: Annotated[list[Annotated[Use, _expanded("use")]], _SOME, _LISTED] = Field(
        default=[Use(use=name) for name in ("recall", "utility", "precision", "relearn")]
    )
    objectives: Annotated[list[str], _LISTED] = Field(default=["forgetting", "precision"])
    require: Annotated[dict[str, StrictFloat], _EMPTY] = Field(
        default={"retain": 0.9, "utility": 0.9}
    )
    keep_weights: KeepWeights = "none"
    dtype: Dtype | None = None
    report_every: PositiveInt = 10
    attack_every: PositiveInt | None = None
