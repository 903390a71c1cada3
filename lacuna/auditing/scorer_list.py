"""Resolves and checks the scorers that a sweep file or a flag names."""

from collections.abc import Collection, Sequence
from pathlib import Path

from lacuna.common.errors import InputError, Source, about
from lacuna.data.testbed import Testbed
from lacuna.plugins.plugin import Plugin, find_plugin
from lacuna.plugins.use import Use


def find_scorers(
    uses: Sequence[Use], source: Source, base: Path, reserved: Collection[str]
) -> list[Plugin]:
    """Resolve scorers. No column may have the name of another one, or a `reserved` name."""
    scorers: dict[str, Plugin] = {}
    taken = {*reserved, "resurfacing", "why_null"}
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
