"""Resolves and checks the scorers that a sweep file or a flag names."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from lacuna.auditing import protocol
from lacuna.common.errors import InputError, Source, about
from lacuna.data.testbed import Testbed
from lacuna.plugins.plugin import Plugin, find_plugin
from lacuna.plugins.use import Use


def protocol_defaults(scorer: Plugin, n_params: int, *, light: bool = False) -> dict[str, Any]:
    """Return the protocol's parameters of a listed scorer, for a model of this size.

    With them, a listed attack is the protocol's own, and so runs once. `light` also takes those by
    which an audit saves the work for columns that no test reads.
    """
    applies = scorer.source is None and (light or scorer.cls.attack)
    return protocol.settings(scorer.name, n_params) if applies else {}


def find_scorers(
    uses: Sequence[Use],
    source: Source,
    base: Path,
    reserved: Collection[str],
    n_params: int,
    *,
    light: bool = False,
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
        params = use.params
        if not params.get("preset"):  # a preset is a paper's attack, and stays as published
            params = protocol_defaults(scorer, n_params, light=light) | params
        scorer = scorer.with_params(params, source, f"{key}.params")
        with about(source.at(f"{key}.params")):
            scorers[scorer.name] = scorer = scorer.resolve_paths(base)
        columns = scorer.build().columns()
        if (name := min(taken & columns.keys(), default=None)) is not None:
            raise InputError(f"{source.at(key)}: the results already have a column {name!r}")
        taken.update(columns)
    return list(scorers.values())


def check_scorers(scorers: Sequence[Plugin], testbed: Testbed, field: str, source: Source) -> None:
    for number, scorer in enumerate(scorer.build() for scorer in scorers):
        if not scorer.lacks(testbed, field):
            with about(source.at(f"scorers[{number}].params")):
                scorer.check(testbed, field)
