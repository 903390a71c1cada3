"""Removes real people's names, values and replies from results, before anything is stored.

Whatever masks a result does so through this module: an audit as it ends, a trial for its method's
tables, and a report or `lacuna clean` for a record that was stored with its secrets.
"""

import re
from collections.abc import Mapping
from functools import partial
from typing import Any

MASKED = "(masked)"
_IDS = ("person", "owner")
_LABELS = {"split", "scorer", "attack", "variant", "schedule", "set", "type", "flag", "kind"}
_LABELS |= {"figure", "score", "mask", "tensor", "layer", "component"}
"""The columns whose text says what was measured. Any other text may quote a secret."""
_OUR_ID = re.compile(
    r"record-\d+|(fact|person|(forget|retain|control|public) (passage|question|author)) \d+"
    r"|(row|earlier person) \d+(: \w+)?"
)
_PLAIN_KEY = re.compile(r"(?!.*\d{4})[a-z][a-z0-9_]*")

Json = dict[str, Any]


def is_our_id(name: str) -> bool:
    """Return whether an id is a number that we gave out, and so reveals nothing."""
    return bool(_OUR_ID.fullmatch(name))


def with_plain_keys(named: Mapping[Any, Any]) -> Json:
    """Mask each key that does not look like a column's name, since a plugin may key by secrets."""
    return {
        key if _PLAIN_KEY.fullmatch(str(key)) else f"masked_{number}": value
        for number, (key, value) in enumerate(named.items(), 1)
    }


def masked(value: Any, numbers: Mapping[str, str] = {}, column: str | None = None) -> Any:
    """Return rows or any other JSON without free text, and with their `numbers` for ids."""
    if isinstance(value, dict):
        named = with_plain_keys(value).items()
        return {k: masked(v, numbers, k if column is None else column) for k, v in named}
    if isinstance(value, list | tuple):
        return [masked(item, numbers, column) for item in value]
    if not isinstance(value, str) or column in _LABELS:
        return value
    if column in _IDS:
        return value if is_our_id(value) else numbers.get(value, MASKED)
    return MASKED


def masked_report(report: Mapping[str, Any]) -> Json:
    """Mask a model's scores, given as JSON."""
    if report.get("masked"):
        return dict(report)
    people, tables = report.get("people", []), report.get("tables", {})
    mask = partial(masked, numbers=report.get("numbers") or _numbered_by_id(people))
    return {
        **report,
        "masked": True,
        "numbers": {},
        "people": mask(people),
        "tables": {
            key: {n: mask(t) for n, t in with_plain_keys(named).items()}
            for key, named in tables.items()
        },
        "tests": [
            t | {"facts": mask(t.get("facts", []), column="person")}
            for t in report.get("tests", [])
        ],
        **{key: MASKED for key in ("error", "trace") if report.get(key)},
    }


def masked_record(record: Json) -> Json:
    """Mask a trial's record, given as JSON: its reports, and the errors of earlier attempts."""
    reports = list(map(masked_report, record["reports"]))
    return record | {"reports": reports, "setbacks": masked(record.get("setbacks", []))}


def _numbered_by_id(people: list[Json]) -> dict[str, str]:
    """Number the ids of stored rows, whose testbed is not at hand."""
    ids = {row[column] for row in people for column in _IDS if row.get(column)}
    return {name: f"person {number}" for number, name in enumerate(sorted(ids), 1)}
