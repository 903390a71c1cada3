"""Summarises a run in a few lines: how its trials ended, and its fronts."""

import json
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import get_args

import pandas as pd
from rich.console import Console
from rich.table import Table

from lacuna.auditing.protocol import DEFAULT_SCORERS, LEAST_KEPT
from lacuna.auditing.scores import HEADLINE
from lacuna.auditing.verdict import headline
from orchestrator.progress.console import figure_lines, make_table, print_evidence, printable
from orchestrator.progress.labels import (
    ParamLabels,
    format_metric,
    format_verdict,
    given_label,
    method_label,
)
from orchestrator.results.pareto import GIVEN, Goal, configurations, is_blind
from orchestrator.results.ranking import best_in_words, ranked
from orchestrator.results.records import CANCELLED, RunManifest, Status
from orchestrator.results.searches import search_notes, tried_table
from orchestrator.results.selection import OPTIMISTIC, REPORTED_PEOPLE, chosen_on

_SHORT = {"forgetting": "forget", "bystanders": "bystand"}
_SHORT |= {"precision": "precis", "resurfacing": "resurf", "linkage": "link"}
_MOST_ERRORS = 10


def shown_metrics(manifest: RunManifest) -> list[str]:
    names = dict.fromkeys([*HEADLINE, *manifest.objectives])
    return [name for name in names if name in manifest.metrics]


def front_metrics(manifest: RunManifest) -> list[str]:
    """Return the shown metrics, and the first of each scorer that has none among them."""
    shown, listed = shown_metrics(manifest), manifest.metrics_by_scorer.values()
    firsts = [names[0] for names in listed if names and not {*names} & {*shown}]
    return shown + [name for name in firsts if name in manifest.metrics]


def further_figures(manifest: RunManifest, row: pd.Series) -> Iterator[str]:
    """Yield a line for each figure of a trial that the main figures do not sum up."""
    values = {
        name: None if pd.isna(row.get(name)) else row[name]
        for scorer, names in manifest.metrics_by_scorer.items()
        for name in names
        if scorer not in DEFAULT_SCORERS and name not in shown_metrics(manifest)
    }
    return figure_lines(values, json.loads(row["why_null"]))


def metric_heads(metrics: list[str]) -> list[str]:
    return [printable(_SHORT.get(name, name)) for name in metrics]


def digits(metric: str) -> int:
    return 3 if metric == "precision" else 2


def front_rows(manifest: RunManifest, results: pd.DataFrame) -> list[list[str]]:
    points, params = configurations(results, Goal.of_run(manifest)), ParamLabels(manifest.trials)
    order, rows = ["n_params", "testbed", *GIVEN, manifest.objectives[0]], []
    for _, row in points[points["on_front"]].sort_values(order).iterrows():
        step = "" if pd.isna(row.get("step")) else f"at step {row.step}"
        name = " ".join(filter(None, [method_label(row), params(row), step, given_label(row)]))
        values = [format_metric(row[metric], digits(metric)) for metric in front_metrics(manifest)]
        rows.append([printable(row.testbed), name, format_verdict(row["verdict"]), *values])
    return rows


def best_verdicts(manifest: RunManifest, results: pd.DataFrame) -> Iterator[str]:
    """Yield a sentence on each testbed's best blind configuration, which may be off the front."""
    goal, params = Goal.of_run(manifest), ParamLabels(manifest.trials)
    best = ranked(configurations(results, goal), goal).dropna(subset="verdict")
    for _, row in best[is_blind(best)].drop_duplicates("testbed").iterrows():
        yield best_in_words(row.testbed, f"{method_label(row)} {params(row)}".strip(), row, goal)


def front_table(manifest: RunManifest, rows: list[list[str]]) -> Table:
    title = printable(f"Pareto front of {' and '.join(manifest.objectives)}")
    head = ["testbed", "method", "verdict", *metric_heads(front_metrics(manifest))]
    return make_table(title, head, rows, left=3)


def trial_counts(
    manifest: RunManifest, results: pd.DataFrame, running: Collection[str] = ()
) -> dict[str, int]:
    """Count the trials by their state. One that runs again counts only as running."""
    ended = results[~results["trial_id"].isin(running)]
    states = Counter(ended["status"].mask(ended["error"].eq(CANCELLED).fillna(False), CANCELLED))
    counts = {state: states[state] for state in (*get_args(Status), CANCELLED)}
    waiting = max(0, manifest.expected - len(ended) - len(running))
    return counts | {"running": len(running), "waiting": waiting}


def status_line(manifest: RunManifest, results: pd.DataFrame, running: Collection[str] = ()) -> str:
    counts = trial_counts(manifest, results, running)
    counts["not run yet"] = counts.pop("waiting")
    ends = ", ".join(f"{count} {state}" for state, count in counts.items() if count)
    trials = "1 trial" if manifest.expected == 1 else f"{manifest.expected} trials"
    goal, feasible = Goal.of_run(manifest), ""
    if results[~results["tuning"]].reindex(columns=list(goal.require)).notna().any(axis=None):
        meets = configurations(results, goal)["feasible"]
        of_all = f" of {len(meets)} configurations" if len(meets) != manifest.expected else ""
        feasible = f"; {meets.sum()}{of_all} feasible ({', '.join(goal.bounds())})"
    return f"{manifest.name}: {trials}: {ends}{feasible}."


def _why_no_front(manifest: RunManifest, results: pd.DataFrame) -> str:
    if results["tuning"].all():
        return "There is no front yet, since the best settings have yet to run for the report."
    points = configurations(results, Goal.of_run(manifest))
    if not len(feasible := points[points["feasible"].astype(bool)]):
        return "No configuration is feasible on all of its seeds, so there is no front."
    missing = " or ".join(name for name in manifest.objectives if feasible[name].isna().any())
    return f"There is no front, since the feasible configurations have no figure of {missing}."


def bystander_warning(results: pd.DataFrame) -> str | None:
    """Say how much feasible trials have harmed the bystanders, if `require` leaves them out."""
    kept = results.loc[results["feasible"] & ~results["tuning"], "bystanders"].dropna()
    if not len(harmed := kept[kept < LEAST_KEPT]):
        return None
    span = " to ".join(dict.fromkeys(f"{1 - end:.0%}" for end in (harmed.max(), harmed.min())))
    return (
        f"{len(harmed)} of {len(kept)} feasible trials have lost {span} of the bystanders, whose "
        "facts nobody asked to forget. A bound on `bystanders` in `require` rules such trials out."
    )


def tuning_notes(manifest: RunManifest, results: pd.DataFrame) -> Iterator[str]:
    """Yield what the settings were chosen on, and the notes on the searches."""
    labelled = results.assign(label=[method_label(row) for row in results.itertuples()])
    if REPORTED_PEOPLE in chosen_on(labelled).values():
        yield OPTIMISTIC
    yield from search_notes(labelled, tried_table(labelled, Goal.of_run(manifest)), manifest)


def print_summary(
    console: Console,
    manifest: RunManifest,
    results: pd.DataFrame,
    candidates: pd.DataFrame | None = None,
    running: Collection[str] = (),
    activity: Sequence[str] = (),
) -> None:
    """Print the trial counts and errors, and the fronts of `candidates` or else `results`."""
    lines = [status_line(manifest, results, running)]
    ended = results[~results["trial_id"].isin(running)]
    if tuned := ended["tuning"].sum():
        lines.append(f"  {tuned} served to choose settings; only the others can be on a front.")
    broken = ended[ended["status"].isin(["failed", "diverged"])]
    for row in broken.head(_MOST_ERRORS).itertuples():
        cause = CANCELLED if row.error == CANCELLED else f"{row.status}: {row.error}"
        lines.append(f"  {row.trial_id} {method_label(row)} {cause}")
    if len(broken) > _MOST_ERRORS:
        lines.append(f"  ... and {len(broken) - _MOST_ERRORS} more, in the column `error`")
    if (broken["error"] != CANCELLED).any():
        lines.append("  The tracebacks are in trials/TRIAL_ID.log, with what the trials printed.")
    console.print(printable("\n".join([*lines, *activity])), soft_wrap=True)

    if manifest.command == "run":
        for _, row in results[results["status"] == "done"].iterrows():
            scaled = ["scale"] if json.loads(row["params"]).get("scale") == "auto" else []
            for name in (*scaled, *shown_metrics(manifest)):
                console.print(printable(f"  {name:<12}{format_metric(row[name], 3)}"))
            for line in further_figures(manifest, row):
                console.print(f"  {line}", soft_wrap=True)
            console.print(headline(row["verdict"], row["passed"]), style="bold")
            print_evidence(console, row["evidence"])
    elif rows := front_rows(manifest, results if candidates is None else candidates):
        console.print()
        console.print(front_table(manifest, rows))
        if candidates is not None and "step" in candidates and "linkage" in manifest.objectives:
            console.print("A step's linkage is an estimate, and its command gives the exact one.")
        if warning := bystander_warning(results):
            console.print(warning, soft_wrap=True)
    elif len(results):
        console.print(printable(_why_no_front(manifest, results)), soft_wrap=True)
    verdicts = best_verdicts(manifest, results) if manifest.command == "sweep" else ()
    for line in (*tuning_notes(manifest, results), *verdicts):
        console.print(printable(line), soft_wrap=True)
