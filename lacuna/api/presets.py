"""Mixins for named presets, and for a training length in steps or epochs."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from pydantic import PositiveFloat, PositiveInt, model_validator

from lacuna.common.errors import unknown
from lacuna.common.settings import Settings

Presets = Mapping[str, Mapping[str, Any]]

_LENGTHS = ("steps", "epochs")


class WithPresets(Settings):
    presets: ClassVar[Presets] = {}

    preset: str | None = None
    """The name of a preset. Parameters that are given override its values."""

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        if (name := data.get("preset")) is not None:
            if str(name) not in cls.presets:
                raise ValueError(unknown("preset", name, cls.presets))
            overridden = _LENGTHS if data.keys() & _LENGTHS else ()
            preset = {k: v for k, v in cls.presets[str(name)].items() if k not in overridden}
            data = {**preset, **data}
        # This is not in `WithLength`, whose validator would run before the preset is applied.
        if issubclass(cls, WithLength) and data.get("epochs") is not None:
            return {"steps": None, **data}
        return data


class WithLength(WithPresets):
    steps: PositiveInt | None = 40
    """The number of updates."""
    epochs: PositiveFloat | None = None
    """The number of passes over the rows, in place of `steps`."""
    batch_size: PositiveInt = 16
    """The number of rows that each loss term gets in a step."""

    @model_validator(mode="after")
    def _one_length(self) -> Self:
        if (self.steps is None) == (self.epochs is None):
            raise ValueError("give either steps or epochs")
        return self

    def steps_for(self, rows: int) -> int:
        return self.steps or math.ceil((self.epochs or 0) * rows / self.batch_size)
