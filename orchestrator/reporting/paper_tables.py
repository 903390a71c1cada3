"""The fronts, the comparison with a baseline and the chosen settings, as tables for a paper."""

import re
from collections.abc import Callable, Iterator, Sequence

import pandas as pd

from orchestrator.progress.labels import format_metric, format_verdict
from orchestrator.progress.summary import digits, shown_metrics
from orchestrator.reporting import latex
from orchestrator.reporting.against_baseline import LEVEL, PARTS, BaselineComparison
from orchestrator.reporting.latex import escaped
from orchestrator.reporting.presentation import Presentation
from orchestrator.reporting.report_data import ReportData, in_panel
from orchestrator.results.ranking import ranked
from orchestrator.results.searches import METHOD
from orchestrator.results.selection import REPORTED_PEOPLE

_METHOD_SHARE = 0.26
_SHORT = {"resurfacing": "Resurf.", "documents": "Docs"}
_INTERVALS = r"Brackets hold 95\% intervals over people and seeds."

_Cells = Callable[[pd.Series], list[str]]


def fronts_as_tex(data: ReportData) -> str:
    """Return a row for each configuration on a front."""
    look, metrics = data.look, shown_metrics(data.manifest)
    front = ranked(data.shown_points, data.goal)
    front = front[front["on_front"]].sort_values("oracle", kind="stable")

    def cells(point: pd.Series) -> list[str]:
        name = _name(point, look) + _below(_settings(point)) + _verdict(point, look)
        return [name, *(_figure(point, metric) for metric in metrics)]

    heads = ["Method", *(_head(metric, look) for metric in metrics)]
    notes = [_INTERVALS, *_footnotes(front)]
    return latex.table(heads, [_METHOD_SHARE], _by_testbed(data, front, cells), notes, look.width)


def comparison_as_tex(comparison: BaselineComparison) -> str:
    """Return a row for each method, with each compared figure and its difference."""
    data, metrics, look = comparison.data, comparison.metrics, comparison.data.look
    table = comparison.table
    heads = ["Method", *(h for name in metrics for h in (_head(name, look), r"$\Delta$"))]

    def cells(row: pd.Series) -> list[str]:
        figures = (cell(row, name) for name in metrics for cell in (_figure, _difference))
        return [_name(row, look) + _verdict(row, look), *figures]

    notes = [rf"$\Delta$ is the difference from {escaped(look.label(comparison.baseline))}."]
    notes += [_INTERVALS, *(escaped(note, longest=30) for note in comparison.method_notes())]
    if any((table[f"{name}_p"] < LEVEL).any() for name in metrics):
        notes.append(rf"$^*$The difference is significant at {100 * LEVEL:.0f}\%.")
    groups = _by_testbed(data, table, cells)
    return latex.table(heads, [_METHOD_SHARE], groups, [*notes, *_footnotes(table)], look.width)


def settings_as_tex(comparison: BaselineComparison) -> str:
    """Return the settings that were chosen for each method, and of how many."""
    data, tables = comparison.data, (each.table for each in (comparison, *comparison.ablations))
    table = pd.concat(tables).drop_duplicates(METHOD)

    def cells(row: pd.Series) -> list[str]:
        return [_name(row, data.look), _settings(row) or "--", str(row["tried"])]

    groups = _by_testbed(data, table, cells)
    heads, notes = ["Method", "Chosen settings", "Tried"], list(_footnotes(table))
    return latex.table(heads, [_METHOD_SHARE, 0.62], groups, notes, data.look.width)


def _by_testbed(data: ReportData, points: pd.DataFrame, cells: _Cells) -> Sequence[latex.Group]:
    places = points["label"].map(data.look.place).to_numpy()
    points = points.iloc[places.argsort(kind="stable")]
    return [
        (data.look.title(panel), [cells(point) for _, point in own.iterrows()])
        for panel in data.panels
        if len(own := in_panel(points, panel))
    ]


def _head(metric: str, look: Presentation) -> str:
    return escaped(look.label(metric, _SHORT.get(metric, metric.replace("_", " ").capitalize())))


def _marks(point: pd.Series) -> dict[str, str]:
    """Map each sign that follows a method's name to its footnote."""
    marks = {}
    if pd.notna(point["seeds"]) and not point["feasible"]:
        marks[r"$^\dagger$"] = "It misses a required bound on at least one seed."
    if pd.notna(point["chosen_on"]) and point["chosen_on"] == REPORTED_PEOPLE:
        marks[r"$^\ddagger$"] = f"Its settings were chosen on {REPORTED_PEOPLE}."
    return marks


def _footnotes(points: pd.DataFrame) -> Iterator[str]:
    marks = {sign: note for _, point in points.iterrows() for sign, note in _marks(point).items()}
    return (sign + note for sign, note in sorted(marks.items()))


def _below(text: str) -> str:
    return text and rf"\par\scriptsize {text}"


def _name(point: pd.Series, look: Presentation) -> str:
    return escaped(look.label(point["label"])) + "".join(_marks(point))


def _settings(point: pd.Series) -> str:
    step = "" if pd.isna(point.get("step")) else f"step {point['step']}"
    words = " ".join(filter(None, [pd.notna(point["settings"]) and point["settings"], step]))
    return escaped(words, longest=14)


def _verdict(point: pd.Series, look: Presentation) -> str:
    """Return the line below a method's name: its verdict, or else why it has none."""
    if pd.notna(point["status"]) and point["status"] != "done":
        return _below(rf"\textit{{{point['status']}}}")
    text = escaped(look.verdict(format_verdict(point["verdict"])), longest=12)
    return _below(rf"\textit{{{text}}}") if look.verdicts else ""


def _interval(low: float, high: float) -> str:
    ends = (
        re.sub(r"(?<!\d)0(?=\.(?!00))|\.00", "", f"{round(end, 2) + 0:.2f}") for end in (low, high)
    )
    return _below("$[{}$, ${}]$".format(*ends))


def _figure(point: pd.Series, name: str) -> str:
    value = format_metric(point[name], digits(name)).replace("-", "--")
    if pd.isna(point.get(f"{name}_n")):
        return value
    return value + _interval(point[f"{name}_low"], point[f"{name}_high"])


def _difference(row: pd.Series, name: str) -> str:
    mean, low, high, p, _ = (row[f"{name}_{part}"] for part in PARTS)
    if pd.isna(mean):
        return "--"
    value = f"${round(mean, digits(name)) + 0:+.{digits(name)}f}{'^*' if p < LEVEL else ''}$"
    return value if pd.isna(p) else value + _interval(low, high)
