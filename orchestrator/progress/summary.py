"""A run's state in a few lines: how its trials ended, and its fronts."""

from collections import Counter

import pandas as pd
from rich.console import Console
from rich.table import Table

from orchestrator.progress.console import make_table, printable
from orchestrator.progress.labels import ParamLabels, figure, method_label
from orchestrator.results.pareto import Goal, configurations
from orchestrator.results.records import Index
from orchestrator.results.tables import HEADLINE

_SHORT = {
    "forgetting": "forget",
    "bystanders": "bystand",
    "precision": "precis",
    "resurfacing": "resurf",
}
_MOST_ERRORS = 10


def shown_metrics(index: Index) -> list[str]:
    return [name for name in dict.fromkeys([*HEADLINE, *index.objectives]) if name in index.metrics]


def metric_heads(index: Index) -> list[str]:
    return [printable(_SHORT.get(name, name)) for name in shown_metrics(index)]


def digits(metric: str) -> int:
    return 3 if metric == "precision" else 2


def front_rows(index: Index, results: pd.DataFrame) -> list[list[str]]:
    points = configurations(results, Goal(index.metrics, index.objectives, index.require))
    front = points[points["on_front"]].sort_values(
        ["n_params", "testbed", "oracle", index.objectives[0]]
    )
    params = ParamLabels(index.trials)
    return [
        [
            printable(row.testbed),
            " ".join(
                filter(
                    None,
                    [
                        method_label(row),
                        params(row),
                        "" if pd.isna(row.get("step")) else f"at step {row.step}",
                        "(oracle)" * row.oracle,
                        "(mask-tuned)" * row.mask_tuned,
                    ],
                )
            ),
            *(figure(row[name], digits(name)) for name in shown_metrics(index)),
        ]
        for _, row in front.iterrows()
    ]


def front_table(index: Index, rows: list[list[str]]) -> Table:
    title = printable(f"Pareto front of {' and '.join(index.objectives)}")
    return make_table(title, ["testbed", "method", *metric_heads(index)], rows, left=2)


def tally(index: Index, results: pd.DataFrame) -> str:
    counts = Counter(results["status"])
    counts["not run yet"] = index.expected - len(results)
    ends = ", ".join(f"{count} {status}" for status, count in counts.items() if count)
    bounds = [
        f"{name} {'<=' if index.metrics.get(name) == 'lower' else '>='} {bound:g}"
        for name, bound in index.require.items()
    ]
    meeting = f"; {results['feasible'].sum()} feasible ({', '.join(bounds)})" if bounds else ""
    trials = "1 trial" if index.expected == 1 else f"{index.expected} trials"
    return f"{index.name}: {trials}: {ends}{meeting}."


def print_summary(
    console: Console, index: Index, results: pd.DataFrame, candidates: pd.DataFrame | None = None
) -> None:
    """The fronts are those of `candidates`, which are by default the results."""
    lines = [tally(index, results)]
    if tuned := results["validation"].sum():
        lines.append(f"  {tuned} tuned on the validation split; only the others can be on a front.")
    broken = results[results["status"].isin(["failed", "diverged"])]
    lines += [
        f"  {row.trial_id} {method_label(row)} {row.status}: {row.error}"
        for row in broken.head(_MOST_ERRORS).itertuples()
    ]
    if len(broken) > _MOST_ERRORS:
        lines.append(f"  ... and {len(broken) - _MOST_ERRORS} more, in the column `error`")
    console.print(printable("\n".join(lines)), soft_wrap=True)

    if index.command == "run":
        for _, row in results[results["status"] == "done"].iterrows():
            for name in shown_metrics(index):
                console.print(printable(f"  {name:<12}{figure(row[name], 3)}"))
    elif rows := front_rows(index, results if candidates is None else candidates):
        console.print()
        console.print(front_table(index, rows))
    elif len(results):
        console.print("No configuration is feasible and has every objective, so there is no front.")
