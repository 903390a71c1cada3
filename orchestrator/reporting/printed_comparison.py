"""What `lacuna compare` prints, as tables or as JSON."""

from typing import Any

import pandas as pd
from rich.console import Console

from orchestrator.progress.console import make_table, printable
from orchestrator.progress.labels import format_metric, format_verdict
from orchestrator.progress.status import as_records
from orchestrator.progress.summary import digits, metric_heads, shown_metrics
from orchestrator.reporting.against_baseline import PARTS, BaselineComparison


def comparison_record(comparison: BaselineComparison) -> dict[str, Any]:
    return {
        "baseline": comparison.baseline,
        "metrics": comparison.metrics,
        "rows": as_records(comparison.table),
        "ablations": [row for each in comparison.ablations for row in as_records(each.table)],
        "remarks": list(comparison.remarks()),
    }


def print_comparison(console: Console, comparison: BaselineComparison) -> None:
    manifest = comparison.data.manifest
    if comparison.among:
        console.print(printable(f"\nAblation of {comparison.baseline}"), style="bold")
    for (testbed, field), rows in comparison.table.groupby(["testbed", "field"], sort=False):
        figures, differences, notes = [], [], []
        for _, row in rows.iterrows():
            label, has_figures = printable(row["label"]), pd.notna(row["seeds"])
            infeasible = "(infeasible)" if has_figures and not row["feasible"] else ""
            name = " ".join(filter(None, [label, has_figures and row["settings"], infeasible]))
            values = [format_metric(row[m], digits(m)) for m in shown_metrics(manifest)]
            verdict = row["verdict"] if has_figures else row["status"]
            figures.append([name, format_verdict(verdict), str(row["tried"]), *values])
            if row["label"] != comparison.baseline:
                differences.append(
                    [f"{label} {infeasible}".strip(), *_differences(comparison, row)]
                )
            if pd.notna(row["note"]):
                notes.append(f"{label}: {row['note']}.")
        heads = ["method", "verdict", "tried", *metric_heads(shown_metrics(manifest))]
        if not comparison.among:  # the main table has shown these figures
            console.print(make_table(printable(f"{testbed}, {field}"), heads, figures, left=2))
        if differences:
            heads = ["method", *map(printable, comparison.metrics)]
            on = f" on {testbed}" if comparison.among else ""
            title = printable(f"Against {comparison.baseline}{on}")
            console.print(make_table(title, heads, differences, left=len(heads)))
        console.print(printable("\n".join(notes)), soft_wrap=True)
    console.print(printable("\n".join(comparison.remarks())), soft_wrap=True)


def _differences(comparison: BaselineComparison, row: pd.Series) -> list[str]:
    texts = []
    for metric in comparison.metrics:
        mean, low, high, _, outcome = (row[f"{metric}_{part}"] for part in PARTS)
        tested = "" if pd.isna(outcome) else f" ({low:+.2f} to {high:+.2f}), {outcome}"
        texts.append("-" if pd.isna(mean) else f"{mean:+.2f}{tested}")
    return texts
