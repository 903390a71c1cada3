"""Writes a LaTeX table that fits the width of its column, under any engine. It needs booktabs."""

import unicodedata
from collections.abc import Iterator, Sequence

from anyascii import anyascii

from lacuna.common.iterables import batched
from orchestrator.progress.console import printable
from orchestrator.reporting.presentation import COLUMN

Rows = Sequence[Sequence[str]]
"""Cells that are LaTeX already."""

Group = tuple[str, Rows]
"""Some rows under a title."""

_FIGURE_INCHES = 0.8
"""A table has a column of figures for so many inches of its width."""
_ESCAPES = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "\n": " ",
    **{char: f"{{{char}}}" for char in "[]*"},  # after a row's end, they would be its arguments
    **{char: f"\\{char}" for char in "&%$#_{}"},
}
_GREEK = {
    letter: unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")
    for letter in "αβγδεζηθικλμνξπρστυφχψω"
}
_ACCENTED = "ÀÁÂÃÄÅÆÇÈÉÊËÌÍÎÏÑÒÓÔÕÖØÙÚÛÜÝßàáâãäåæçèéêëìíîïñòóôõöøùúûüýÿČčŁłŘřŠšŽž"
"""The letters beyond ASCII that LaTeX's default font encoding has."""


def table(
    heads: Sequence[str],
    widths: Sequence[float],
    groups: Sequence[Group],
    notes: Sequence[str],
    inches: float | None,
) -> str:
    """Return the rows under the title of each group, with `notes` below the table.

    The first columns are text, and take the shares `widths` of the line. The others are figures.
    If those do not fit into `inches`, which by default are one column of a two-column paper, the
    table is continued below with the text columns again.
    """
    text, figures = range(len(widths)), range(len(widths), len(heads))
    most = 2 * int((inches or COLUMN) / _FIGURE_INCHES / 2)  # a difference stays beside its figure
    lines = [
        "% To print other scripts as they are, load a font and \\newcommand{\\otherscript}[2]{#1}.",
        r"\providecommand{\otherscript}[2]{#2}%",
        r"\begingroup\footnotesize\setlength{\tabcolsep}{0pt}%",
    ]
    for some in batched(figures, most):
        lines += _tabular(heads, widths, groups, [*text, *some])
    lines += [rf"\noindent\raggedright\scriptsize {' '.join(notes)}\par", r"\endgroup"]
    return "\n".join(lines) + "\n"


def _tabular(
    heads: Sequence[str], widths: Sequence[float], groups: Sequence[Group], shown: Sequence[int]
) -> Iterator[str]:
    def line(cells: Sequence[str]) -> str:
        aligned = (
            rf"\{'raggedright' if n < len(widths) else 'centering'} {cells[n]}" for n in shown
        )
        return " & ".join(aligned) + r" \tabularnewline"

    figures = len(shown) - len(widths)
    shares = [*widths, *[(0.999 - sum(widths)) / figures] * figures]
    columns = "".join(rf"p{{{share:.4f}\linewidth}}" for share in shares)
    yield from (rf"\noindent\begin{{tabular}}{{{columns}}}", r"\toprule", line(heads))
    for title, rows in groups:
        yield r"\midrule"
        if title:
            text = rf"\raggedright\textit{{{escaped(title, longest=30)}}}"
            yield rf"\multicolumn{{{len(shown)}}}{{p{{0.999\linewidth}}}}{{{text}}} \tabularnewline"
        for number, row in enumerate(rows):
            yield (r"\addlinespace[2pt]" if number or title else "") + line(row)
    yield from (r"\bottomrule", r"\end{tabular}\par\smallskip")


def escaped(text: object, longest: int = 10) -> str:
    """Escape a user's text, and as a last resort break a word after `longest` characters."""
    words = unicodedata.normalize("NFC", printable(text)).split(" ")
    pieces = (("".join(map(_character, piece)) for piece in batched(w, longest)) for w in words)
    return " ".join(map(r"\penalty500{}".join, pieces))


def _character(char: str) -> str:
    """Write a character so that pdfLaTeX can print it with its default fonts."""
    if char.isascii() or char in _ACCENTED:
        return _ESCAPES.get(char, char)
    if char in _GREEK:
        return f"$\\{_GREEK[char]}$"
    return rf"\otherscript{{{char}}}{{{''.join(map(_character, anyascii(char) or '?'))}}}"
