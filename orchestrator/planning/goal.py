"""Checks that the testbeds have what a sweep's scorers, objectives and bounds need."""

from collections.abc import Collection, Sequence

from lacuna.common.errors import InputError
from lacuna.common.metrics import Metrics
from lacuna.data.testbed import KEPT_SPLITS, Testbed
from lacuna.plugins.plugin import Plugin
from orchestrator.config.sweep_file import SweepFile
from orchestrator.results.pareto import Goal

_UNMET = "no trial there can meet `require`"
_ALWAYS_REQUIRED = ("retain", "utility")
"""The default bounds that a null does not meet, so that unmeasured damage is never a win."""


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
    if "objectives" not in sweep.model_fields_set:
        if sweep.search.confirm and all(_has(t, "bystanders", sweep) for t in testbeds):
            objectives = ["forgetting", "bystanders"]
        elif sweep.search.confirm or not has_precision:
            objectives = ["forgetting", "utility"]
    goal = Goal(metrics, objectives, sweep.require, [])
    if "require" not in sweep.model_fields_set:
        further = [name for name in sweep.require if name not in _ALWAYS_REQUIRED]
        had = [n for n in further if n in metrics and any(_has(t, n, sweep) for t in testbeds)]
        require = {n: bound for n, bound in sweep.require.items() if n in (*_ALWAYS_REQUIRED, *had)}
        goal = Goal(metrics, objectives, require, had)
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


def _has(testbed: Testbed, damage: str, sweep: SweepFile) -> bool:
    """Return whether a testbed has the data for one of the kinds of damage that not all have."""
    if damage == "bystanders":
        return bool(testbed.rows("bystanders", testbed.field_to_forget(sweep.field), True))
    if damage == "documents":
        return any(map(testbed.kept_documents, KEPT_SPLITS))
    return testbed.is_deletion


def metrics_of(scorer: Plugin) -> Metrics:
    return {**scorer.build().columns(), **({"resurfacing": "lower"} if scorer.cls.attack else {})}
