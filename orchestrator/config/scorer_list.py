"""From the scorers that a file or a flag names to checked plugins."""

from collections.abc import Sequence
from pathlib import Path

from lacuna.common.errors import InputError, about
from lacuna.data.testbed import Testbed
from orchestrator.config.plugins import Plugin, find_plugin
from orchestrator.config.sweep_file import Use
from orchestrator.results.records import TrialInfo

_RESERVED = (
    *TrialInfo.model_fields,
    "seconds",
    "status",
    "error",
    "loss",
    "conflict_rate",
    "resurfacing",
    "why_null",
    "feasible",
    "on_front",
    "step",
    "label",
    "settings",
    "front_share",
)


def find_scorers(uses: Sequence[Use], source: str, base: Path) -> list[Plugin]:
    scorers: dict[str, Plugin] = {}
    taken = set(_RESERVED)
    for number, use in enumerate(uses):
        key = f"scorers[{number}]"
        with about(f"{source}: {key}.use"):
            scorer = find_plugin("scorer", use.use, base)
        if scorer.name in scorers:
            raise InputError(f"{source}: {key}: {scorer.name!r} is listed twice")
        scorer = scorer.with_params(use.params, source, f"{key}.params")
        with about(f"{source}: {key}.params"):
            scorers[scorer.name] = scorer = scorer.found_from(base)
        columns = scorer.build().columns()
        for name in sorted(taken & columns.keys()):
            raise InputError(f"{source}: {key}: the results already have a column {name!r}")
        taken.update(columns)
    return list(scorers.values())


def check_scorers(scorers: Sequence[Plugin], testbed: Testbed, field: str, source: str) -> None:
    for number, scorer in enumerate(each.build() for each in scorers):
        if not scorer.lacks(testbed, field):
            with about(f"{source}: scorers[{number}].params"):
                scorer.check(testbed, field)
