"""Named settings, and a length that is given in steps or in epochs."""

from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import model_validator

from lacuna.errors import unknown
from lacuna.settings import Settings

Presets = Mapping[str, Mapping[str, Any]]

_LENGTHS = ("steps", "epochs")


class WithPresets(Settings):
    presets: ClassVar[Presets] = {}

    preset: str | None = None
    """Named settings, which the other parameters override."""

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        if (name := data.get("preset")) is not None:
            if str(name) not in cls.presets:
                raise ValueError(unknown("preset", name, cls.presets))
            overridden = _LENGTHS if data.keys() & _LENGTHS else ()
            data = {k: v for k, v in cls.presets[str(name)].items() if k not in overridden} | {
                **data
            }
        if data.get("epochs") is not None and cls.model_fields.keys() >= set(_LENGTHS):
            return {"steps": None, **data}
        return data
