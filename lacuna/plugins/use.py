"""How a file or a flag names a plugin. This loads without PyTorch, so keys are checked at once."""

from typing import Annotated, Any

from pydantic import Field

from lacuna.common.settings import EMPTY, Settings


class Use(Settings):
    """A scorer, with its parameters."""

    use: str
    """A built-in name, an installed plugin's name, or `FILE.py:CLASS`."""
    params: Annotated[dict[str, Any], EMPTY] = Field(default_factory=dict)
    """Its parameters. Those of a method or localizer may also be `{grid: [...]}`."""
