"""Plans and trials, run in this process."""

import json
from contextlib import nullcontext
from pathlib import Path

import pytest

from lacuna.common.errors import Source
from orchestrator import running
from orchestrator.cli.run_flags import plan_run
from orchestrator.config.sweep_file import SweepFile
from orchestrator.planning.planner import Planner, plan_sweep
from orchestrator.reporting.rerun_command import command_of
from orchestrator.trial.worker import TrialWorker

_WORKER = TrialWorker()


def plan_of(keys, base=Path(), command="run"):
    """Plan the keys of a sweep file. As a `run`, its objectives need not be measurable."""
    return Planner(SweepFile.parse(keys, "s.yaml"), Source("s.yaml"), base).plan(command, "s")


def plan_trial(testbed, method, localizer, assignments, keys):
    """Plan `lacuna run`. A scorer may also be given as in a sweep file, with its parameters."""
    uses = [use if isinstance(use, dict) else {"use": use} for use in keys.get("scorers", [])]
    flags = [
        f"{use['use']}.{key}={json.dumps(value)}"
        for use in uses
        for key, value in use.get("params", {}).items()
    ]
    scorers = {"scorers": [use["use"] for use in uses]} if uses else {}
    return plan_run(testbed, method, localizer, [*assignments, *flags], keys | scorers)


def command(manifest, trial_id):
    return command_of(manifest, next(t for t in manifest.trials if t.trial_id == trial_id))


def attempts_of(plan, **options):
    return [plan.testbed_of(spec).attempt(spec, **options) for spec in plan.specs.values()]


def reports_of(plan, worker=_WORKER, **options):
    """Run a plan's only trial. By default its worker has run other tests' trials before."""
    [attempt], reports = attempts_of(plan, **options), []
    worker.run(attempt, reports.append)
    return reports


def sweep_without_ray(file, out):
    """Run a sweep file's trials one after another, where a test only needs their results."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(running, "ray_cluster", lambda _: nullcontext(running._LocalRunner()))
        return running.run_plan(plan_sweep(file), out)
