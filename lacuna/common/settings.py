"""Typed, frozen settings, whose errors name the key and the cause."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from lacuna.common.errors import InputError, unknown

Direction = Literal["higher", "lower"]
"""Which way a metric is better."""


class Settings(BaseModel):
    """The base of everything that a user can set."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any) -> Any:
        if isinstance(data, Mapping):
            for key in data:
                if key not in cls.model_fields:
                    raise ValueError(unknown("key", key, cls.model_fields))
        return data

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_flags_as_numbers(cls, value: Any, info: ValidationInfo) -> Any:
        # YAML reads `yes` and `off` as booleans, which pydantic would take for 1 and 0.
        wanted = cls.model_fields[str(info.field_name)].annotation
        if isinstance(value, bool) and not {bool, Any} & {wanted, *get_args(wanted)}:
            raise ValueError(f"{str(value).lower()} (a yes/no value) is not valid here")
        return value

    @classmethod
    def parse(cls, data: Any, source: str, key: str = "") -> Self:
        """Validate `data`, which was found under `key` in `source`."""
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            lines = [
                ": ".join(filter(None, [source, _key_path(key, each["loc"]), _cause(each)]))
                for each in error.errors()
            ]
            raise InputError("\n".join(lines)) from None


LISTED = BeforeValidator(
    lambda value: [value] if isinstance(value, str | int | float | Mapping) else value
)
"""Reads `x` as `[x]`."""


def expanded(key: str) -> BeforeValidator:
    """Read `x` as `{key: x}`."""
    return BeforeValidator(lambda value: {key: value} if isinstance(value, str) else value)


def _key_path(key: str, location: Sequence[int | str]) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in location)
    return (key + "".join(steps)).lstrip(".")


def _cause(error: Mapping[str, Any]) -> str:
    match error["type"]:
        case "value_error":
            return str(error["ctx"]["error"])
        case "missing":
            return "this key is required"
        case "model_type" | "dict_type":
            return f"expected keys with values, got {error['input']!r}"
        case "too_short":
            return "must not be empty"
        case _:
            return f"{error['msg'][0].lower()}{error['msg'][1:]}, got {error['input']!r}"
