"""The fronts and the comparison with a baseline, as LaTeX tables for a paper."""

from collections.abc import Callable, Iterator

import pandas as pd

from orchestrator.progress.labels import format_metric, format_verdict
from orchestrator.progress.summary import digits, shown_metrics
from orchestrator.reporting import latex
from orchestrator.reporting.against_baseline import LEVEL, PARTS, BaselineComparison
from orchestrator.reporting.latex import escaped
from orchestrator.reporting.report_data import ReportData
from orchestrator.results.ranking import ranked
from orchestrator.results.selection import REPORTED_PEOPLE

_WIDTHS = (0.23, 0.13)
_SHORT = {"forgetting": "Forget.", "bystanders": "Bystand.", "resurfacing": "Resurf."}
_SHORT |= {"precision": "Precis.", "documents": "Docs"}
_INTERVALS = r"Below a rate stands its 95\% bootstrap interval."


def fronts_as_tex(data: ReportData) -> str:
    """Return a row for each configuration on a front."""
    metrics, front = shown_metrics(data.manifest), ranked(data.points, data.goal)
    front = front[front["on_front"]].sort_values(["n_params", "testbed", "oracle"], kind="stable")
    heads = ["Method", "Verdict", *map(_head, metrics)]
    groups = _by_testbed(front, lambda point: [_figure(point, name) for name in metrics])
    return latex.table(heads, _WIDTHS, groups, [_INTERVALS, *_footnotes(front)])


def comparison_as_tex(comparison: BaselineComparison) -> str:
    """Return a row for each method, with each compared figure and its difference."""
    table, metrics = comparison.table, comparison.metrics
    heads = ["Method", "Verdict", *(h for name in metrics for h in (_head(name), r"$\Delta$"))]

    def cells(row: pd.Series) -> list[str]:
        return [cell(row, name) for name in metrics for cell in (_figure, _difference)]

    notes = [_INTERVALS, r"$\Delta$ is the difference.", *map(escaped, comparison.remarks())]
    if comparison.comparisons:
        notes.append(rf"$^*$The difference is clear at {100 * LEVEL:.0f}\%.")
    return latex.table(heads, _WIDTHS, _by_testbed(table, cells), [*notes, *_footnotes(table)])


def _by_testbed(
    points: pd.DataFrame, figures: Callable[[pd.Series], list[str]]
) -> dict[str, latex.Rows]:
    return {
        f"{testbed}, {field}": [[_name(p), _verdict(p), *figures(p)] for _, p in own.iterrows()]
        for (testbed, field), own in points.groupby(["testbed", "field"], sort=False)
    }


def _head(metric: str) -> str:
    return _SHORT.get(metric) or escaped(metric.replace("_", " ").capitalize(), longest=8)


def _marks(point: pd.Series) -> dict[str, str]:
    """Map each sign that follows a method's name to its footnote."""
    marks = {}
    if pd.notna(point["seeds"]) and not point["feasible"]:
        marks[r"$^\dagger$"] = "It is infeasible."
    if pd.notna(point["chosen_on"]) and point["chosen_on"] == REPORTED_PEOPLE:
        marks[r"$^\ddagger$"] = f"Its settings were chosen on {REPORTED_PEOPLE}."
    return marks


def _footnotes(points: pd.DataFrame) -> Iterator[str]:
    marks = {sign: note for _, point in points.iterrows() for sign, note in _marks(point).items()}
    return (sign + note for sign, note in sorted(marks.items()))


def _name(point: pd.Series) -> str:
    step = "" if pd.isna(point.get("step")) else f"step {point['step']}"
    settings = " ".join(filter(None, [pd.notna(point["settings"]) and point["settings"], step]))
    below = rf"\par\tiny {escaped(settings)}" if settings else ""
    return escaped(point["label"]) + "".join(_marks(point)) + below


def _verdict(point: pd.Series) -> str:
    unfinished = pd.notna(point["status"]) and point["status"] != "done"
    return escaped(point["status"] if unfinished else format_verdict(point["verdict"]), longest=12)


def _figure(point: pd.Series, name: str) -> str:
    value = format_metric(point[name], digits(name)).replace("-", "--")
    if pd.isna(point.get(f"{name}_n")):
        return value
    low, high = (format_metric(point[f"{name}_{end}"]) for end in ("low", "high"))
    return rf"{value}\par\tiny {low}--{high}"


def _difference(row: pd.Series, name: str) -> str:
    mean, low, high, p, _ = (row[f"{name}_{part}"] for part in PARTS)
    if pd.isna(mean):
        return "--"
    value = f"${mean:+.{digits(name)}f}{'^*' if p < LEVEL else ''}$"
    return value if pd.isna(p) else rf"{value}\par\tiny ${low:+.2f}$ to ${high:+.2f}$"
