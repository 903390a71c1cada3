"""Checks that the testbeds have what a sweep's scorers, objectives and bounds need."""

from collections.abc import Collection, Sequence

from lacuna.common.errors import InputError
from lacuna.common.metrics import Metrics
from lacuna.data.testbed import Testbed
from lacuna.plugins.plugin import Plugin
from orchestrator.config.sweep_file import SweepFile
from orchestrator.results.pareto import Goal


def reachable_goal(
    sweep: SweepFile, scorers: Sequence[Plugin], testbeds: Collection[Testbed], strict: bool
) -> tuple[Goal, list[str]]:
    """Return the sweep's goal, and a warning for each scorer that a testbed cannot serve.

    With `strict`, it is an error to have asked for such a scorer's metric by name.
    """
    lacking = [
        (scorer, need)
        for testbed in testbeds
        for scorer in scorers
        if (need := scorer.build().lacks(testbed, testbed.field_to_forget(sweep.field)))
    ]
    metrics = {
        name: direction for scorer in scorers for name, direction in metrics_of(scorer).items()
    }
    needs = {name: need for scorer, need in lacking for name in metrics_of(scorer)}
    objectives = sweep.objectives
    has_precision = "precision" in metrics.keys() - needs.keys()
    if "objectives" not in sweep.model_fields_set and not has_precision:
        objectives = ["forgetting", "utility"]
    goal = Goal(metrics, objectives, sweep.require)
    if strict:
        goal.check()
        asked = goal.require if "require" in sweep.model_fields_set else {}
        for key, names in (("objectives", goal.objectives), ("require", asked)):
            for name in needs.keys() & names:
                raise InputError(f"{key}: {name} needs {needs[name]}")
    warnings = [
        f"{name} has no held-out retain probes, so no trial there can meet `require`"
        for name in (t.manifest.name for t in testbeds if not t.rows("retain", None, True))
        if "retain" in goal.require
    ]
    for scorer, need in lacking:
        warnings.append(f"{scorer.name} will be null, since it needs {need}")
        if metrics_of(scorer).keys() & goal.require:
            warnings[-1] += "; no trial there can meet `require`"
    return goal, warnings


def metrics_of(scorer: Plugin) -> Metrics:
    return {**scorer.build().columns(), **({"resurfacing": "lower"} if scorer.cls.attack else {})}
