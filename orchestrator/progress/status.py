"""The state of a run for `lacuna status`, as lines and as JSON."""

import json
from collections.abc import Iterator
from typing import Any

import pandas as pd

from orchestrator.progress.labels import (
    ParamLabels,
    format_duration,
    format_time_left,
    method_label,
)
from orchestrator.progress.summary import front_metrics, trial_counts
from orchestrator.results.pareto import Goal, configurations
from orchestrator.results.records import RunManifest, TimeLeft
from orchestrator.storage.activity import Activity


def activity_lines(
    manifest: RunManifest, results: pd.DataFrame, activity: Activity | None
) -> Iterator[str]:
    """Yield whether a command is running, the time left, and a line for each running trial."""
    left = f"Time left: {format_time_left(_time_left(manifest, activity))}."
    if activity:
        yield f"It is {'draining' if activity.draining else 'running'}. {left}"
        for trial in activity.running:
            step = f", past step {trial.step} of {trial.steps}" if trial.steps else ""
            time = f"running for {format_duration(trial.seconds)}"
            yield f"  {trial.trial_id} {trial.testbed} {trial.method}: {time}{step}"
    elif len(results) < manifest.expected:
        yield f"It is not running, and resumes when it is run again. {left}"


def _time_left(manifest: RunManifest, activity: Activity | None) -> TimeLeft | None:
    return (activity and activity.time_left) or manifest.time_left


def status_record(
    manifest: RunManifest, results: pd.DataFrame, activity: Activity | None = None
) -> dict[str, Any]:
    running = activity.running if activity else []
    counts = trial_counts(manifest, results, [trial.trial_id for trial in running])
    points, left = configurations(results, Goal.of_run(manifest)), _time_left(manifest, activity)
    front, unended = points[points["on_front"]], counts["running"] + counts["waiting"]
    names: dict[str, Any] = {"label": method_label, "settings": ParamLabels(manifest.trials)}
    front = front.assign(**{k: [name(p) for _, p in front.iterrows()] for k, name in names.items()})
    columns = ["testbed", "field", *names, "params", "trial_ids", "verdict", "passed"]
    broken = results[results["status"].isin(["failed", "diverged"])]
    state = "stopped" if unended else "finished"
    return {
        "name": manifest.name,
        "state": ("draining" if activity.draining else "running") if activity else state,
        "trials": manifest.expected,
        "counts": counts,
        "running": [trial.model_dump() for trial in running],
        "seconds_left": (left and round(left.seconds, 1)) if unended else 0,
        "objectives": manifest.objectives,
        "require": manifest.require,
        "front": as_records(front[[*columns, *front_metrics(manifest)]]),
        "errors": as_records(broken[["trial_id", "method", "status", "error"]]),
    }


def as_records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Return a table's rows as JSON holds them, with null for what is missing."""
    return json.loads(table.to_json(orient="records", double_precision=15))
