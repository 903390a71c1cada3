"""Writes the page of an audit, for a reader who has to act on it and file it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lacuna.auditing.output.people_at_risk import Risk
from lacuna.auditing.protocol import KEPT, LEAST_KEPT
from lacuna.auditing.verdict import NEXT, headline
from lacuna.common.html_text import render


def audit_page(record: Mapping[str, Any], risks: Sequence[Risk], noun: str, masked: bool) -> str:
    """Render `record`, which is the content of result.json."""
    source = Path(__file__).with_name("page.html").read_text("utf-8")
    finding, _, step = record["evidence"].rpartition(NEXT)
    return render(
        source,
        record=record,
        finding=finding,
        step=step[:1].upper() + step[1:],
        verdict=record["verdict"],
        headline=headline(record["verdict"], record["passed"]),
        kept={name: record[name] for name in KEPT if record.get(name) is not None},
        least_kept=LEAST_KEPT,
        risks=risks,
        measured=list(dict.fromkeys(name for risk in risks for name in risk.exposures)),
        noun=noun,
        masked=masked,
    )
