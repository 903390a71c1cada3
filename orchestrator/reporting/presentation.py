"""How a report's figures and LaTeX tables are laid out and labelled."""

import re
from collections.abc import Collection, Iterable
from typing import Annotated

from pydantic import Field

from lacuna.auditing.verdict import VERDICTS
from lacuna.common.errors import InputError, KeyName, unknown
from lacuna.common.settings import LISTED, Settings
from orchestrator.progress.console import printable
from orchestrator.progress.labels import without_marks

COLUMN, PAGE = 3.25, 6.75
"""The usual inches of one column of a two-column paper, and of both."""
FRONT, INFEASIBLE, UNTOUCHED_MODEL = "Pareto front", "infeasible", "untouched model"
AT_CHANCE, OPTIMISTIC, WEIGHTS = "chance", "tuned on the reported people", "Weights"
_OWN_WORDS = (FRONT, INFEASIBLE, UNTOUCHED_MODEL, AT_CHANCE, OPTIMISTIC, WEIGHTS, "passed")

Panel = tuple[int, str, str]
"""A testbed's number of weights, its name, and the field."""


class Presentation(Settings):
    """An omitted method is left out of the figures and of the comparison with the baseline."""

    width: Annotated[float, Field(ge=2, le=30)] | None = None
    labels: dict[str, str] = {}
    order: Annotated[list[str], LISTED] = []
    omit: Annotated[list[str], LISTED] = []
    error_bars: bool = False
    verdicts: bool = True

    def check(
        self,
        methods: Collection[str],
        testbeds: Collection[str],
        metrics: Iterable[str],
        at: KeyName,
    ) -> None:
        """Refuse a name that the report does not have."""
        shown = {*methods, *map(without_marks, methods)}
        valid = {"omit": shown, "order": {*shown, *testbeds}}
        valid["labels"] = {*shown, *testbeds, *metrics, *VERDICTS, *_OWN_WORDS}
        for key, names in valid.items():
            for name in getattr(self, key):
                if name not in names:
                    cause = unknown("name", name, names, listed=key != "labels")
                    raise InputError(f"{at(key)}: {cause}")
        if methods and not any(map(self.shows, methods)):
            raise InputError(f"{at('omit')}: no method is left")

    def label(self, name: str, default: str | None = None) -> str:
        """Return the user's text for a name. A method keeps marks such as `(oracle)`."""
        if name in self.labels:
            return printable(self.labels[name])
        if (plain := without_marks(name)) in self.labels:
            return printable(self.labels[plain] + name.removeprefix(plain))
        return printable(name if default is None else default)

    def verdict(self, text: str) -> str:
        """Label each verdict of a text such as `leaks (1), hidden (2)`."""
        return re.sub(r"\w+", lambda word: self.label(word[0]), text)

    def title(self, panel: Panel) -> str:
        return self.label(panel[1], panel_title(panel))

    def shows(self, method: str) -> bool:
        return not {method, without_marks(method)} & {*self.omit}

    def place(self, name: str) -> int:
        """Return what a method or testbed is sorted by. Those that `order` leaves out come last."""
        names = {name, without_marks(name)}
        return next((at for at, own in enumerate(self.order) if own in names), len(self.order))


def panel_title(panel: Panel) -> str:
    weights, testbed, field = panel
    return printable(f"{testbed} ({weights_in_words(weights)} weights), {field}")


def weights_in_words(weights: int) -> str:
    units = {"B": 1e9, "M": 1e6, "k": 1e3, "": 1}
    unit, size = next((unit, size) for unit, size in units.items() if weights >= size)
    return f"{weights / size:.1f}{unit}"
