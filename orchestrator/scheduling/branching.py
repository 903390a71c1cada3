"""Lets trials that differ only in their number of steps share one training run.

The longest of them trains. When it passes the last step of a shorter one, it stores a branch: the
weights and the reports so far. The shorter trial is then only scored. A trial that finds no branch
trains by itself, and gets the same result.
"""

import shutil
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from lacuna.common.files import hash_json
from orchestrator.config.spec import TrialSpec
from orchestrator.planning import estimates
from orchestrator.planning.planner import Plan
from orchestrator.storage import folders

_LENGTH_KEYS = ("steps", "epochs", "preset")


class BranchPlanner:
    """Chooses which of the waiting trials trains, and when the shorter ones may start."""

    def __init__(self, plan: Plan, folder: Path) -> None:
        self._plan, self._folder = plan, folder
        self._alike: dict[str, dict[str, int]] = defaultdict(dict)
        """The steps of each waiting trial, grouped by all else that defines it."""
        self._held: dict[str, dict[str, int]] = {}
        """The steps of the trials that wait for a branch, by the trial that stores it."""

    def add(self, trial_id: str, spec: TrialSpec) -> None:
        testbed = self._plan.testbed_of(spec)
        if (key := _key(spec)) and spec.field == testbed.field:
            self._alike[key][trial_id] = spec.method.build().total_steps(testbed.preview)

    def lead(self, trial_id: str, spec: TrialSpec) -> tuple[str, dict[str, int]]:
        """Return the trial to run in this one's turn, and the shorter ones that now wait for it."""
        if trial_id not in self._alike.get(key := _key(spec), {}):
            return trial_id, {}
        alike, size = self._alike.pop(key), estimates.weights_size(self._plan.testbed_of(spec))
        # Other trials need the disk too, so branches may take only a quarter of what is free.
        if 4 * len(alike) * size > shutil.disk_usage(self._folder).free:
            return trial_id, {}
        leader = max(alike, key=alike.__getitem__)
        del alike[leader]
        self._held[leader] = dict(alike)
        return leader, alike

    def released(self, trial_id: str, step: float) -> Iterator[str]:
        """Yield the trials that can start now that `trial_id` has made so many steps."""
        held = self._held.get(trial_id, {})
        for other in [other for other, steps in held.items() if steps <= step]:
            del held[other]
            yield other

    def drop(self, trial_id: str) -> None:
        """Forget a trial that has ended."""
        self._held.pop(trial_id, None)
        folders.drop(self._folder / trial_id)


def _key(spec: TrialSpec) -> str:
    """Hash all of a trial but its length, or return "" if the length affects earlier steps."""
    method, params = spec.method, spec.method.params
    if method.source or not spec.is_one_plain_fit:
        return ""
    # Under validation there are other forget rows, of which epochs make another number of steps.
    if params["warmup"] or params["schedule"] != "constant" or spec.validation:
        return ""
    rest = {key: value for key, value in params.items() if key not in _LENGTH_KEYS}
    localizer = spec.localizer and spec.localizer.identity()
    return hash_json([spec.testbed_hash, method.name, rest, localizer, spec.seed])
