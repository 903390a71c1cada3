"""Sphinx's settings for `make docs`. The README is the front page, and lists all other pages."""

import re
import shutil
from pathlib import Path
from typing import Any

from docutils import nodes
from latex2mathml.converter import convert
from sphinx.application import Sphinx

project = html_title = "Lacuna Sweep"
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs/**"]
exclude_patterns = [".*", "beds", "runs", "site"]
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx_copybutton"]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
default_role = "code"
autodoc_class_signature = "separated"
autodoc_member_order = "bysource"
autodoc_inherit_docstrings = False
autodoc_default_options = {"members": True, "exclude-members": "__init__, __new__, model_config"}
html_theme = "furo"
html_static_path, html_css_files = ["static"], ["tables.css"]
html_math_renderer = "mathml"
html_show_copyright = html_copy_source = False
suppress_warnings = ["misc.highlighting_failure"]  # no lexer knows CSV

SEARCH_TERMS = {
    "docs/how-to/audit-a-checkpoint": ["fine-tuned model", "checkpoint", "--before", "--probes"],
    "docs/how-to/delete-people": ["right to be forgotten", "deletion request", "--corpus"],
    "docs/privacy": ["privacy", "GDPR", "personal data", "--show-secrets"],
}
"""What readers search for, by the page that should come first. Search ranks the rest by words."""


def _add_search_terms(_app: Sphinx, page: str, source: list[str]) -> None:
    entries = "".join(f"```{{index}} ! single: {t}\n```\n" for t in SEARCH_TERMS.get(page, ()))
    source[0] = entries + source[0]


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
    app.connect("source-read", _add_search_terms)
    app.connect("build-finished", _add_index)
