"""Removes real people's names, values and replies from results, before anything is stored."""

import re
from collections.abc import Mapping
from typing import Any

MASKED = "(masked)"
_IDS = ("person", "owner", "same_fact")
_LABELS = {"split", "scorer", "attack", "variant", "schedule", "set", "type", "flag", "kind"}
_LABELS |= {"figure", "score", "mask", "tensor", "layer", "component"}
"""The columns whose text says what was measured. Any other text may quote a secret."""
_OUR_ID = re.compile(
    r"record-\d+|(fact|person|(forget|retain|control|public) (passage|question|author)) \d+"
    r"|(row|earlier person) \d+(: \w+)?"
)

Json = dict[str, Any]


def is_our_id(name: str) -> bool:
    """Return whether an id is a number that we gave out, and so reveals nothing."""
    return bool(_OUR_ID.fullmatch(name))


def masked_report(report: Mapping[str, Any]) -> Json:
    """Return a model's scores, given as JSON, with numbers for ids and without free text."""
    if report.get("masked"):
        return dict(report)
    people = report.get("people", [])
    numbers = report.get("numbers") or _numbered_by_id(people)

    def mask(column: str, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: mask(column, item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [mask(column, item) for item in value]
        if not isinstance(value, str) or column in _LABELS:
            return value
        if column in _IDS:
            return value if is_our_id(value) else numbers.get(value, MASKED)
        return MASKED

    def rows(table: list[Json]) -> list[Json]:
        return [{column: mask(column, value) for column, value in row.items()} for row in table]

    tables = report.get("tables", {})
    return {
        **report,
        "masked": True,
        "numbers": {},
        "people": rows(people),
        "tables": {key: {n: rows(t) for n, t in named.items()} for key, named in tables.items()},
        "tests": [
            t | {"facts": mask("person", t.get("facts", []))} for t in report.get("tests", [])
        ],
        **{key: MASKED for key in ("error", "trace") if report.get(key)},
    }


def _numbered_by_id(people: list[Json]) -> dict[str, str]:
    """Number the ids of stored rows, whose testbed is not at hand."""
    ids = {row[column] for row in people for column in _IDS if row.get(column)}
    return {name: f"person {number}" for number, name in enumerate(sorted(ids), 1)}
