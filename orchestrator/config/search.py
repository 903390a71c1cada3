"""The `search` key of a sweep file."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from lacuna.common.settings import Settings


class EarlyStop(Settings):
    """When a trial is pruned."""

    collapse: Annotated[float, Field(ge=0, lt=1)] = 0.5
    """A trial whose utility is below this has collapsed."""
    margin: PositiveFloat = 0.05
    """How far ahead an earlier trial must be in every objective."""
    patience: PositiveInt = 2
    """The number of bad reports in a row after which a trial is pruned."""


class Search(Settings):
    """The search that each entry of `methods` gets on each testbed."""

    kind: Literal["grid", "random", "optuna"] = "grid"
    """A grid tries every combination. The other two draw `samples` configurations."""
    samples: PositiveInt | None = None
    """The number of configurations for each method on each testbed.

    Each runs with every one of `seeds`, and a space with fewer is tried whole. A grid does not take
    this key.
    """
    seed: NonNegativeInt = 0
    """Decides the proposals."""
    parallel: PositiveInt = 4
    """How many configurations of one search may run at once, under `optuna` or `early_stop`."""
    early_stop: EarlyStop | None = None
    """Prunes trials that have collapsed or fallen behind. It is `true`, or its settings."""
    warm_start: bool = False
    """Begins each search with the same entry's front on the next smaller testbed.

    That takes up to half of its budget.
    """
    validation: bool | None = None
    """Chooses settings on other people than it reports on.

    By default a sampled search does so where the testbed has a validation split.
    """
    validation_field: str | None = None
    """Chooses settings by forgetting this field, and reports on the sweep's `field`."""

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
