"""Brings testbeds of formats 1 to 5 up to date as they are read. Their files stay as they are."""

import re
from pathlib import Path
from typing import Any

_TRAITS: dict[str, dict[str, Any]] = {
    "questions": {"plain_questions": True},
    "tofu": {"questions_per_owner": 20},
    "rwku": {"noun": "facts"},
    "wmdp": {"random_values": True},
    "muse": {"noun": "passages", "passages": True},
    "documents": {"noun": "passages", "passages": True},
    "corpus": {"noun": "values", "deletion": True},
}
"""What each layout's name stood for, before its reader stored that in the manifest."""


def migrate_manifest(data: dict[str, Any]) -> dict[str, Any]:
    if not data.get("layout"):
        return data
    if data["format_version"] < 4:
        data = data | {"synthetic": False}  # these formats inferred it from a probe set's layout
    return {"traits": _TRAITS.get(data["layout"])} | data


def changed_results(model: Path) -> dict[str, int]:
    """Return a part of the content hash, by which no wrong trial of an earlier release is reused.

    Those releases missed experts, and let a row's batch choose its rotary frequencies.
    """
    config = model / "config.json"
    affected = config.is_file() and re.search(
        rb'experts"|"longrope"|"dynamic"', config.read_bytes()
    )
    return {"layers": 2} if affected else {}


def migrate_item(item: dict[str, Any]) -> list[dict[str, Any]]:
    """Format 5 only counted the people of earlier requests who had left the corpus."""
    if item["set"] != "requests":
        return [item]
    gone = {"set": "listed", "owner": "", "split": "earlier", "search": "searched, not found"}
    return [gone] * item["gone"]
