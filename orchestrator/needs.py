"""Whether the testbeds have what a sweep's methods and scorers need."""

from collections.abc import Collection, Iterable, Sequence
from functools import partial

from lacuna.errors import InputError, about
from lacuna.method import Preview
from lacuna.models import outline_model
from lacuna.testbed import MASK, MODEL, PRE_INJECTION, Testbed
from orchestrator.pareto import Goal
from orchestrator.plugins import Plugin
from orchestrator.records import Direction
from orchestrator.sweep_file import SweepFile

Choice = tuple[str, Plugin, Plugin | None]
"""A grid point's key in the file, its method and its localizer."""


def check_methods(choices: Iterable[Choice], field: str, testbed: Testbed, label: str) -> None:
    preview = Preview(
        *testbed.given(field), partial(outline_model, testbed.path / MODEL), testbed.corpora()
    )
    for key, method, localizer in choices:
        for at, plugin in ((key, method), (f"{key}.localizer", localizer)):
            if plugin:
                with about(key):
                    _check_truth(plugin, testbed)
                with about(f"{at}.params: on {label}"):
                    plugin.build().check(preview)


def _check_truth(plugin: Plugin, testbed: Testbed) -> None:
    if plugin.cls.oracle and testbed.manifest.layout:
        raise InputError(f"an oracle needs {testbed.missing_mask}")
    if plugin.cls.oracle and not testbed.has(MASK):
        raise InputError(f"an oracle needs the true mask, but {testbed.path / MASK} is missing")
    if plugin.cls.needs_pre_injection and not testbed.has(PRE_INJECTION):
        raise InputError(
            f"{plugin.name} needs the pre-injection weights, but {testbed.path / PRE_INJECTION} "
            "is missing; build with keep_pre_injection, or import with --pre"
        )


def reachable_goal(
    sweep: SweepFile, scorers: Sequence[Plugin], testbeds: Collection[Testbed], *, strict: bool
) -> tuple[Goal, list[str]]:
    """The sweep's goal, and a warning for each scorer that a testbed cannot serve.

    With `strict`, it is an error to have asked for such a scorer's metric by name.
    """
    lacking = [
        (scorer, need)
        for testbed in testbeds
        for scorer in scorers
        if (need := scorer.build().lacks(testbed, testbed.field_to_forget(sweep.field)))
    ]
    metrics = {name: way for each in scorers for name, way in _metrics(each).items()}
    needs = {name: need for scorer, need in lacking for name in _metrics(scorer)}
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
    unretained = [
        f"{each.manifest.name} has no held-out retain probes, so no trial there can meet `require`"
        for each in testbeds
        if "retain" in goal.require and not each.rows("retain", None, True)
    ]
    return goal, unretained + [
        f"{scorer.name} will be null, since it needs {need}"
        + "; no trial there can meet `require`" * bool(_metrics(scorer).keys() & goal.require)
        for scorer, need in lacking
    ]


def _metrics(scorer: Plugin) -> dict[str, Direction | None]:
    return {**scorer.build().columns(), **({"resurfacing": "lower"} if scorer.cls.attack else {})}
