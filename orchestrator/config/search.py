"""The `search` key of a sweep file."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from lacuna.common.settings import Settings, unhashed_default


class EarlyStop(Settings):
    collapse: Annotated[float, Field(ge=0, lt=1)] = 0.5
    """A trial whose utility is below this has collapsed."""
    margin: PositiveFloat = 0.05
    """How far ahead an earlier trial must be in every objective."""
    patience: PositiveInt = 2
    """The number of bad reports in a row after which a trial is pruned."""


class Search(Settings):
    kind: Literal["grid", "random", "optuna"] = "grid"
    samples: PositiveInt | None = None
    """The number of configurations for each method on each testbed."""
    seed: NonNegativeInt = 0
    parallel: PositiveInt = 4
    """A configuration learns from those that are at least this many places before it."""
    early_stop: EarlyStop | None = None
    warm_start: bool = False
    validation: bool | None = None
    validation_field: str | None = unhashed_default(None)

    @model_validator(mode="before")
    @classmethod
    def _read_switch(cls, data: Any) -> Any:
        if isinstance(data, Mapping) and isinstance(on := data.get("early_stop"), bool):
            return {**data, "early_stop": {} if on else None}
        return data

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.sampled and not self.samples:
            raise ValueError(f"samples: a search of kind {self.kind} needs this key")
        for key in ("samples", "warm_start"):
            if getattr(self, key) and not self.sampled:
                raise ValueError(f"{key} is for the kinds random and optuna")
        if self.validation_field and self.validation is not None:
            raise ValueError("give either validation, for other people, or validation_field")
        return self

    @property
    def sampled(self) -> bool:
        return self.kind != "grid"

    @property
    def adaptive(self) -> bool:
        """Whether a configuration depends on the results of earlier ones."""
        return self.kind == "optuna" or bool(self.early_stop)
