"""Typed, frozen settings, whose errors name the file, the key and the cause."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Self, TypeVar, get_args

import pydantic
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import core_schema

from lacuna.common.errors import InputError, Source, unknown


class Settings(BaseModel):
    """The base class of everything that a user can configure."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
    )
    used_if: ClassVar[Mapping[str, Callable[[Any], object]]] = {}
    """Maps a plugin's parameter to the condition on its others under which it has any effect.

    A class adds to the conditions of its bases. See `Plugin.without_unused`.
    """

    @pydantic.model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any) -> Any:
        if isinstance(data, Mapping):
            for key in data:
                if key not in cls.model_fields:
                    raise ValueError(unknown("key", key, cls.model_fields))
        return data

    @pydantic.field_validator("*", mode="before")
    @classmethod
    def _refuse_flags_as_numbers(cls, value: Any, info: pydantic.ValidationInfo) -> Any:
        # YAML reads `yes` and `off` as booleans, which pydantic would take for 1 and 0.
        wanted = cls.model_fields[str(info.field_name)].annotation
        if isinstance(value, bool) and not {bool, Any} & {wanted, *get_args(wanted)}:
            raise ValueError(f"{str(value).lower()} (a yes/no value) is not valid here")
        return value

    @classmethod
    def parse(cls, data: Any, source: str, key: str = "") -> Self:
        """Validate `data`, which was found under `key` in the file `source`."""
        place = source if isinstance(source, Source) else Source(source)
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            lines = [f"{place.at(_key_path(key, e['loc']))}: {_cause(e)}" for e in error.errors()]
            raise InputError("\n".join(lines)) from None


@dataclass(frozen=True)
class Shorthand:
    """Another way to write a value, which both validation and the JSON Schema accept."""

    read: Callable[[Any], Any]
    schema: Callable[[dict[str, Any]], dict[str, Any]]
    """Derives the shorthand's JSON Schema from that of the full form."""

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        return core_schema.no_info_before_validator_function(self.read, handler(source))

    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> dict[str, Any]:
        return {"anyOf": [full := handler(schema), self.schema(full)]}


LISTED = Shorthand(
    lambda value: [value] if isinstance(value, str | int | float | Mapping) else value,
    lambda full: full["items"],
)
"""Reads a single value as a list of one."""
EMPTY = Shorthand(lambda value: {} if value is None else value, lambda _full: {"type": "null"})
"""Reads a key with no value as `{}`."""
_Item = TypeVar("_Item")
OneOrMore = Annotated[list[_Item], Field(min_length=1), LISTED]
Seed = Annotated[int, Field(ge=0, lt=2**32, strict=True)]
Name = Annotated[str, Field(min_length=1)]
Fraction = Annotated[float, Field(ge=0, le=1)]
PositiveFraction = Annotated[float, Field(gt=0, le=1)]


def expanded(key: str) -> Shorthand:
    """Return a shorthand that reads the text `x` as `{key: x}`."""
    return Shorthand(
        lambda value: {key: value} if isinstance(value, str) else value,
        lambda _full: {"type": "string"},
    )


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
