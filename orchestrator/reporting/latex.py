"""Writes the fronts as a LaTeX table that fits the width of the text, under any engine."""

import unicodedata
from collections.abc import Callable, Iterator, Sequence

import pandas as pd
from anyascii import anyascii

from lacuna.common.iterables import batched
from orchestrator.progress.console import printable
from orchestrator.progress.labels import format_metric, format_verdict, point_name
from orchestrator.progress.summary import digits, shown_metrics, status_line
from orchestrator.reporting.against_baseline import BaselineComparison
from orchestrator.reporting.comparison import ranked
from orchestrator.reporting.report_data import ReportData
from orchestrator.results.selection import REPORTED_PEOPLE

_Caption = Callable[[pd.Series], str]
_MOST_COLUMNS = 8
_STAYS = "stays"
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


def as_tex(data: ReportData) -> str:
    """Return the fronts as a LaTeX table, which needs the package booktabs."""
    points, columns = data.points, [*shown_metrics(data.manifest), _STAYS]
    front = ranked(points[points["on_front"]], data.goal)
    front = front.sort_values(["n_params", "testbed", "oracle"], kind="stable")
    comments = [
        status_line(data.manifest, data.results),
        "Stays: how often the point is on its front when people and seeds are drawn again.",
    ]
    return _table(front, columns, _caption, comments)


def comparison_as_tex(comparison: BaselineComparison) -> str:
    """Return each method's figures and its differences from the baseline as a LaTeX table."""

    def caption(row: pd.Series) -> str:
        if pd.isna(row["seeds"]):
            return f"{row['label']}: {row['note']}"
        pairs = zip(comparison.metrics, comparison.cells(row), strict=True)
        differences = [f"{metric} {text}" for metric, text in pairs if text != "-"]
        tried = f"Best of {row['tried']}" + ("" if row["feasible"] else ", infeasible")
        against = (
            f". Against {comparison.baseline}: {'; '.join(differences)}" if differences else ""
        )
        return f"{_caption(row)}. {tried}{against}."

    columns = shown_metrics(comparison.data.manifest)
    columns = [name for name in columns if name in comparison.table]
    return _table(comparison.table, columns, caption, list(comparison.remarks()))


def _table(
    points: pd.DataFrame, columns: Sequence[str], caption: _Caption, comments: Sequence[str]
) -> str:
    parts = batched(columns, _MOST_COLUMNS)
    lines = [
        *(f"% {_escaped(comment)}" for comment in comments),
        "% Below a rate: its 95\\% bootstrap interval, and its number of independent facts.",
        "% To print other scripts as they are, load a font and \\newcommand{\\otherscript}[2]{#1}.",
        r"\providecommand{\otherscript}[2]{#2}%",
        r"\begingroup\scriptsize\setlength{\tabcolsep}{0pt}%",
        *(line for some in parts for line in _tabular(points, some, caption)),
        r"\endgroup",
    ]
    return "\n".join(lines) + "\n"


def _tabular(front: pd.DataFrame, columns: Sequence[str], caption: _Caption) -> Iterator[str]:
    """Yield a table in which each point has a line of text above a line of numbers."""

    def text(content: str) -> str:
        return rf"\multicolumn{{{len(columns)}}}{{p{{\linewidth}}}}{{\raggedright {content}}} \\"

    def cells(contents: Sequence[str]) -> str:
        return " & ".join(rf"\centering {content}" for content in contents) + r" \tabularnewline"

    width = rf"\dimexpr\linewidth/{len(columns)}\relax"
    yield rf"\noindent\begin{{tabular}}{{*{{{len(columns)}}}{{p{{{width}}}}}}}"
    yield r"\toprule"
    yield cells([_escaped(name.capitalize(), longest=11) for name in columns])
    for testbed, points in front.groupby("testbed", sort=False):
        yield r"\midrule"
        yield text(rf"\textbf{{{_escaped(testbed)}}}")
        for _, point in points.iterrows():
            yield r"\addlinespace[3pt]"
            yield text(_escaped(caption(point)))
            yield cells([_cell(point, name) for name in columns])
    yield r"\bottomrule"
    yield r"\end{tabular}\par"


def _caption(point: pd.Series) -> str:
    words = point_name(point)
    words += f", chosen on {REPORTED_PEOPLE}" if point["chosen_on"] == REPORTED_PEOPLE else ""
    return f"{words}: {format_verdict(point['verdict'])}"


def _cell(point: pd.Series, name: str) -> str:
    if name == _STAYS:
        return f"{100 * point['front_share']:.0f}\\%"
    value = format_metric(point[name], digits(name))
    if pd.isna(point.get(f"{name}_n")):
        return value
    low, high = (format_metric(point[f"{name}_{end}"]) for end in ("low", "high"))
    return rf"{value}\par\tiny {low}--{high}\par $n={point[f'{name}_n']:.3g}$"


def _escaped(text: object, longest: int = 20) -> str:
    """Escape a user's text, and let a line break within a word after `longest` characters."""
    words = unicodedata.normalize("NFC", printable(text)).split(" ")
    pieces = (("".join(map(_character, piece)) for piece in batched(w, longest)) for w in words)
    return " ".join(map(r"\allowbreak{}".join, pieces))


def _character(char: str) -> str:
    """Write a character so that pdfLaTeX can print it with its default fonts."""
    if char.isascii() or char in _ACCENTED:
        return _ESCAPES.get(char, char)
    if char in _GREEK:
        return f"$\\{_GREEK[char]}$"
    return rf"\otherscript{{{char}}}{{{''.join(map(_character, anyascii(char) or '?'))}}}"
