"""Writes the page of an audit, which says whose secret is exposed and by what."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2

from lacuna.auditing.scores import HEADLINE, Scores
from lacuna.auditing.verdict import headline
from lacuna.data.facts import FactSet


def audit_page(columns: Mapping[str, Any], scores: Scores, facts: FactSet, shown: bool) -> str:
    """Return the page. Unless the secrets are `shown`, facts are numbered and replies masked."""
    leaks = (row for row in reversed(scores.people) if row.leaked and row.split == "forget")
    replies = {row.person: getattr(row, "output", None) or "" for row in leaks}
    exposed = []
    for number, fact in enumerate(facts.forget, 1):
        if tests := [test.test for test in scores.tests if fact.id in test.facts]:
            reply = replies.get(fact.id, "") if shown or fact.id not in replies else "(masked)"
            exposed.append((fact.name if shown else f"number {number}", ", ".join(tests), reply))
    source = Path(__file__).with_name("page.html").read_text("utf-8")
    return jinja2.Template(source, autoescape=True).render(
        title=headline(columns["verdict"], columns["passed"]),
        columns=columns,
        headline=HEADLINE,
        tests=scores.tests,
        exposed=exposed,
        facts=facts,
        masked=not shown,
    )
