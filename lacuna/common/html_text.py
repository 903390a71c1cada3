"""Renders a template, in which all text is escaped."""

import re
from typing import Any

import jinja2
from markupsafe import Markup, escape


def render(template: str, **values: Any) -> str:
    """Fill a Jinja template. Its filter `prose` shows what stands between backticks as code."""
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters["prose"] = _prose
    return environment.from_string(template).render(**values)


def _prose(text: object) -> Markup:
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))
