"""`scale`, the parameter that every method gets: the share of its weight change that is kept."""

from typing import Annotated, Any, Final, Literal

from pydantic import NonNegativeFloat, ValidationError, WrapValidator

from lacuna.common.settings import Settings

SCALE: Final = "scale"
AUTO: Final = "auto"


def _explained(value: Any, validate: Any) -> Any:
    try:
        return validate(value)
    except ValidationError:
        raise ValueError(f"expected a number of 0 or more, or auto, got {value!r}") from None


class Scaled(Settings):
    """The parameter that a trial applies after its method has run."""

    scale: Annotated[NonNegativeFloat | Literal["auto"], WrapValidator(_explained)] = 1.0
    """The share of the weight change that is kept.

    `auto` finds the least share that forgets the most within `require`.
    """
