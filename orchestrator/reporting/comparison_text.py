"""Prints the comparison with a baseline in the terminal."""

import pandas as pd
from rich.console import Console

from orchestrator.progress.console import make_table, printable
from orchestrator.progress.labels import format_metric, format_verdict
from orchestrator.progress.summary import digits, metric_heads, shown_metrics
from orchestrator.reporting.against_baseline import BaselineComparison


def print_comparison(console: Console, comparison: BaselineComparison) -> None:
    manifest = comparison.data.manifest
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
                differences.append([f"{label} {infeasible}".strip(), *comparison.cells(row)])
            if pd.notna(row["note"]):
                notes.append(f"{label}: {row['note']}.")
        heads = ["method", "verdict", "tried", *metric_heads(shown_metrics(manifest))]
        console.print(make_table(printable(f"{testbed}, {field}"), heads, figures, left=2))
        if differences:
            heads = ["method", *map(printable, comparison.metrics)]
            title = printable(f"Against {comparison.baseline}")
            console.print(make_table(title, heads, differences, left=len(heads)))
        console.print(printable("\n".join(notes)), soft_wrap=True)
    console.print(printable("\n".join(comparison.remarks())), soft_wrap=True)
