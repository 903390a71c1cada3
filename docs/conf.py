"""Sphinx's settings for `make docs`. The README is the front page, and lists all other pages."""

import re
import shutil
from pathlib import Path
from typing import Any

from docutils import nodes
from latex2mathml.converter import convert
from sphinx import addnodes
from sphinx.application import Sphinx

project = html_title = "Lacuna Sweep"
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs/**"]
exclude_patterns = [".*", "beds", "runs", "site"]
extensions = ["myst_parser", "sphinx_copybutton"]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
smartquotes_action = "qe"  # the two hyphens of a flag must not become a dash
html_theme = "furo"
html_static_path, html_css_files, html_js_files = ["static"], ["site.css"], ["site.js"]
html_favicon = "static/icon.svg"  # without one, a browser asks for a file that is not there
html_math_renderer = "mathml"
html_show_copyright = html_copy_source = False
suppress_warnings = ["misc.highlighting_failure"]  # no lexer knows CSV

SEARCH_TERMS = {
    "docs/how-to/audit-a-checkpoint": ["fine-tuned model", "checkpoint", "--before", "--probes"],
    "docs/how-to/delete-people": ["right to be forgotten", "deletion request", "--corpus"],
    "docs/privacy": ["privacy", "GDPR", "personal data", "--show-secrets"],
}
"""What readers search for, by the page that should come first. Search ranks the rest by words."""


def _add_search_terms(app: Sphinx, doctree: nodes.document) -> None:
    """Point each term at its whole page.

    The `index` directive would point it at an empty anchor, and Sphinx's search script fails when
    it finds no text to quote there.
    """
    terms = SEARCH_TERMS.get(app.env.docname, ())
    doctree += addnodes.index(entries=[("single", term, "", "main", None) for term in terms])


def _add_navigation(_app: Sphinx, page: str, source: list[str]) -> None:
    """Turn each row of the README's table of pages into a section of the sidebar."""
    if page == root_doc:
        for caption, row in re.findall(r"^\| \*\*(.+?)\*\* \|(.*)", source[0], re.MULTILINE):
            pages = "\n".join(re.findall(r"]\((.+?)\.md\)", row))
            source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{pages}\n```\n"


def _write_mathml(translator: Any, node: nodes.Element) -> None:
    """Write a formula as MathML, which a browser sets without a script or a network."""
    display = "block" if isinstance(node, nodes.math_block) else "inline"
    translator.body.append(convert(node.astext(), display=display))
    raise nodes.SkipNode


def _add_index(app: Sphinx, error: Exception | None) -> None:
    if not error:
        shutil.copy(Path(app.outdir, f"{root_doc}.html"), Path(app.outdir, "index.html"))


def setup(app: Sphinx) -> None:
    app.add_html_math_renderer("mathml", (_write_mathml, None), (_write_mathml, None))
    app.connect("source-read", _add_navigation)
    app.connect("doctree-read", _add_search_terms)
    app.connect("build-finished", _add_index)
