"""Resolves and checks the scorers that a sweep file or a flag names."""

from collections.abc import Sequence
from pathlib import Path

from lacuna.common.errors import InputError, Source, about
from lacuna.data.testbed import Testbed
from lacuna.plugins.plugin import Plugin, find_plugin
from orchestrator.config.sweep_file import Use
from orchestrator.results.records import TrialInfo

_RESERVED = {*TrialInfo.model_fields, "seconds", "status", "error", "why_null"}
_RESERVED |= {"loss", "conflict_rate", "resurfacing", "feasible", "on_front"}
_RESERVED |= {"step", "label", "settings", "front_share", "verdict", "evidence"}


def find_scorers(uses: Sequence[Use], source: Source, base: Path) -> list[Plugin]:
    scorers: dict[str, Plugin] = {}
    taken = set(_RESERVED)
    for number, use in enumerate(uses):
        key = f"scorers[{number}]"
        with about(source.at(f"{key}.use")):
            scorer = find_plugin("scorer", use.use, base)
        if scorer.name in scorers:
            raise InputError(f"{source.at(key)}: {scorer.name!r} is listed twice")
        scorer = scorer.with_params(use.params, source, f"{key}.params")
        with about(source.at(f"{key}.params")):
            scorers[scorer.name] = scorer = scorer.resolve_paths(base)
        columns = scorer.build().columns()
        for name in sorted(taken & columns.keys()):
            raise InputError(f"{source.at(key)}: the results already have a column {name!r}")
        taken.update(columns)
    return list(scorers.values())


def check_scorers(scorers: Sequence[Plugin], testbed: Testbed, field: str, source: Source) -> None:
    for number, scorer in enumerate(scorer.build() for scorer in scorers):
        if not scorer.lacks(testbed, field):
            with about(source.at(f"scorers[{number}].params")):
                scorer.check(testbed, field)
