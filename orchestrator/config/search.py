"""The `search` key of a sweep file."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from lacuna.common.settings import OneOrMore, Seed, Settings, expanded
from lacuna.plugins.use import Use

_MOST_TIMED = 1000
"""The most configurations of a search that has only a budget of time."""


class EarlyStop(Settings):
    """When a trial is pruned."""

    collapse: Annotated[float, Field(ge=0, lt=1)] = 0.5
    """A trial whose utility is below this has collapsed."""
    margin: PositiveFloat = 0.05
    """How far ahead an earlier trial must be in every objective."""
    patience: PositiveInt = 2
    """The number of bad reports in a row after which a trial is pruned."""


class Confirm(Settings):
    """How the best settings of a search run again."""

    best: PositiveInt = 3
    """The number of configurations. While none is feasible, up to as many more follow."""
    seeds: OneOrMore[Seed] | None = None
    """The seeds. The default is the sweep's `seeds`."""
    scorers: OneOrMore[Annotated[Use, expanded("use")]] | None = None
    """Scorers beyond the sweep's `scorers`."""


class Search(Settings):
    """The search that each entry of `methods` gets on each testbed."""

    kind: Literal["grid", "random", "optuna"] = "grid"
    """A grid tries every combination. The others draw as many as `samples` or `minutes` allow."""
    samples: PositiveInt | None = None
    """The number of configurations for each method on each testbed.

    Each runs with every one of `seeds`, and a space with fewer is tried whole. A grid does not take
    this key.
    """
    minutes: PositiveFloat | None = None
    """The trials' own time for each method on each testbed, without that of `confirm`.

    With `samples` too, the search ends at whichever comes first.
    """
    confirm: Confirm | None = None
    """Tunes on one seed with cheap scorers, and then runs the best few with all seeds and scorers.

    It is `true`, `false` or its settings, and on by default with `minutes`.
    """
    seed: NonNegativeInt = 0
    """Decides the proposals."""
    parallel: PositiveInt = 4
    """How many configurations of one search may run at once, if their results steer it."""
    early_stop: EarlyStop | None = None
    """Prunes trials that have collapsed or fallen behind. It is `true`, or its settings."""
    warm_start: bool = False
    """Begins each search with the same entry's front on the next smaller testbed.

    That takes up to half of its budget.
    """
    validation: bool | None = None
    """Chooses settings on other people than it reports on.

    By default a sampled search, or `scale: auto`, does so where the testbed has a validation split.
    """
    validation_field: str | None = None
    """Chooses settings by forgetting this field, and reports on the sweep's `field`."""

    @model_validator(mode="before")
    @classmethod
    def _read_switches(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        data = {"confirm": data.get("minutes") is not None, **data}
        switches = (key for key in ("early_stop", "confirm") if isinstance(data.get(key), bool))
        return data | {key: {} if data[key] else None for key in switches}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.sampled and not (self.samples or self.minutes):
            raise ValueError(f"samples: a search of kind {self.kind} needs this key, or minutes")
        for key in ("samples", "minutes", "warm_start"):
            if getattr(self, key) and not self.sampled:
                raise ValueError(f"{key} is for the kinds random and optuna")
        if self.validation_field and self.validation is not None:
            raise ValueError("give either validation, for other people, or validation_field")
        return self

    @property
    def sampled(self) -> bool:
        return self.kind != "grid"

    def budget(self, size: float) -> int:
        """Return the most configurations that are tried, in a space that has so many."""
        most = self.samples or (_MOST_TIMED if self.minutes else size)
        return int(min(most, size))

    @property
    def adaptive(self) -> bool:
        """Whether a configuration depends on the results of earlier ones."""
        return self.kind == "optuna" or bool(self.early_stop or self.minutes)
