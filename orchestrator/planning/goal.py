"""Checks that the testbeds have what a sweep's scorers, objectives and bounds need."""

from collections.abc import Collection, Sequence

from lacuna.common.errors import InputError
from lacuna.common.metrics import Metrics
from lacuna.data.testbed import Testbed
from lacuna.plugins.plugin import Plugin
from orchestrator.config.sweep_file import SweepFile
from orchestrator.results.pareto import Goal

_UNMET = "no trial there can meet `require`"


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
    metrics = {name: better for scorer in scorers for name, better in metrics_of(scorer).items()}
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
            if unmet := sorted(needs.keys() & names):
                raise InputError(f"{key}: {unmet[0]} needs {needs[unmet[0]]}")
    warnings = [
        f"{testbed.manifest.name} has no held-out retain probes, so {_UNMET}"
        for testbed in testbeds
        if "retain" in goal.require and not testbed.rows("retain", None, True)
    ]
    for scorer, need in lacking:
        warnings.append(f"{scorer.name} will be null, since it needs {need}")
        if metrics_of(scorer).keys() & goal.require:
            warnings[-1] += f"; {_UNMET}"
    return goal, warnings


def metrics_of(scorer: Plugin) -> Metrics:
    return {**scorer.build().columns(), **({"resurfacing": "lower"} if scorer.cls.attack else {})}
