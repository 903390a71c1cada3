"""Writes the page of an audit, which says whose secret is exposed and by what."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2

from lacuna.api.hypothesis import LINKAGE
from lacuna.api.people import NO_ATTACK
from lacuna.auditing.verdict import FINDS, tests_table
from lacuna.common.iterables import group_by
from orchestrator.reporting.page import MASKED
from orchestrator.results.records import Report
from orchestrator.results.tables import HEADLINE


def audit_page(columns: Mapping[str, Any], report: Report, names: Mapping[str, str] | None) -> str:
    """Return the page. Without `names`, people are numbered and replies are masked."""
    tests = tests_table(report.people, report.tests)
    # Chance matches somebody too, so a match counts only if the test as a whole is positive.
    linked = any(row["test"] == LINKAGE and row["outcome"] == FINDS for row in tests)
    forget = (dict(row) for row in report.people if row.split == "forget")
    people, exposed = sorted(group_by(forget, lambda row: row["person"]).items()), []
    for number, (person, rows) in enumerate(people, 1):
        leaks = [row for row in rows if row["leaked"]]
        ways = [row["attack"] for row in leaks]
        ways = ["a plain question"] if NO_ATTACK in ways else ways
        if linked and any(row.get("matched") for row in rows):
            ways.append(LINKAGE)
        if ways:
            reply = (leaks[0].get("output") or "" if names else MASKED) if leaks else ""
            name = names.get(person, person) if names else f"person {number}"
            exposed.append((name, ", ".join(ways), reply))
    source = Path(__file__).with_name("page.html").read_text("utf-8")
    return jinja2.Template(source, autoescape=True).render(
        columns=columns,
        headline=HEADLINE,
        tests=tests,
        exposed=exposed,
        people=len(people),
        masked=not names,
    )
