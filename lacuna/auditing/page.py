"""Writes the page of an audit, which says whose secret is exposed and by what."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2

from lacuna.auditing.scores import HEADLINE, Scores
from lacuna.auditing.verdict import headline
from lacuna.common.iterables import group_by
from lacuna.data.facts import FactSet


def audit_page(columns: Mapping[str, Any], scores: Scores, facts: FactSet) -> str:
    leaks = (row for row in reversed(scores.people) if row.leaked and row.split == "forget")
    replies = {row.person: getattr(row, "output", None) or "" for row in leaks}
    found = ((fact, test.test) for test in scores.tests for fact in test.facts)
    names = {} if scores.masked else {fact.id: fact.name for fact in facts.forget}
    exposed = [
        (names.get(fact, fact), ", ".join(test for _, test in tests), replies.get(fact, ""))
        for fact, tests in group_by(found, lambda pair: pair[0]).items()
    ]
    source = Path(__file__).with_name("page.html").read_text("utf-8")
    return jinja2.Template(source, autoescape=True).render(
        title=headline(columns["verdict"], columns["passed"]),
        columns=columns,
        headline=HEADLINE,
        tests=scores.tests,
        exposed=exposed,
        facts=facts,
        masked=scores.masked,
    )
