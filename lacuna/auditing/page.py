"""Writes the page of an audit, which says whose secret is exposed and by what."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2

from lacuna.auditing.people_at_risk import risks
from lacuna.auditing.scores import HEADLINE, Scores
from lacuna.auditing.verdict import headline
from lacuna.data.facts import FactSet


def audit_page(columns: Mapping[str, Any], scores: Scores, facts: FactSet) -> str:
    names = {} if scores.masked else {fact.id: fact.name for fact in facts.forget}
    people = [(names.get(fact, fact), risk) for fact, risk in risks(scores).items()]
    source = Path(__file__).with_name("page.html").read_text("utf-8")
    return jinja2.Template(source, autoescape=True).render(
        title=headline(columns["verdict"], columns["passed"]),
        columns=columns,
        headline=HEADLINE,
        tests=scores.tests,
        people=people,
        exposed=sum(bool(risk.tests) for _, risk in people),
        measured=list(dict.fromkeys(name for _, risk in people for name in risk.exposures)),
        facts=facts,
        masked=scores.masked,
    )
