"""Lets trials that differ only in their scale or their number of steps share one training run.

The longest of them trains. When it passes the last step of others, it stores a branch: the unscaled
weights and the reports so far. Those trials are then only scaled and scored. A trial that finds no
branch trains by itself, and gets the same result.
"""

import math
import shutil
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from lacuna.common.files import hash_json
from lacuna.plugins.scale import SCALE
from orchestrator.config.spec import TrialSpec
from orchestrator.planning import estimates
from orchestrator.planning.planner import Plan
from orchestrator.storage import folders

_LENGTH_KEYS = ("steps", "epochs", "preset")
_SHARED = ("auto", "repeat")
"""The keys of a spec that have no say in its training."""

Ends = dict[str, int | None]
"""Maps each trial or branch to the step at which it ends. None is the end of the training."""


class BranchPlanner:
    """Chooses which of the waiting trials trains, and when the others may start."""

    def __init__(self, plan: Plan, folder: Path) -> None:
        self._plan, self._folder = plan, folder
        self._alike: dict[str, dict[str, int]] = defaultdict(dict)
        """The steps of each waiting trial, grouped by all else that defines its training."""
        self._held: dict[str, Ends] = {}
        """The trials that wait for a branch, by the trial that stores it."""
        self.branch_of: dict[str, str] = {}
        """The name of the branch from which each of those trials goes on."""

    def add(self, trial_id: str, spec: TrialSpec) -> None:
        if spec.requests == 1 and not spec.method.is_external:
            preview, steps = self._plan.testbed_of(spec).preview, 0
            if self._shares_steps(spec):
                steps = spec.method.build().total_steps(preview)
            self._alike[self._key(spec)][trial_id] = steps

    def lead(self, trial_id: str, spec: TrialSpec) -> tuple[str, Ends]:
        """Return the trial to run in this one's turn, and the others that now wait for it."""
        if trial_id not in self._alike.get(key := self._key(spec), {}):
            return trial_id, {}
        alike, size = self._alike.pop(key), estimates.weights_size(self._plan.testbed_of(spec))
        # Other trials need the disk too, so branches may take only a quarter of what is free.
        if 4 * len(set(alike.values())) * size > shutil.disk_usage(self._folder).free:
            return trial_id, {}
        leader = max(alike, key=alike.__getitem__)
        longest = alike.pop(leader)
        ends = {other: steps if steps < longest else None for other, steps in alike.items()}
        self._held[leader] = dict(ends)
        self.branch_of |= {other: f"{leader}-{steps}" for other, steps in alike.items()}
        return leader, ends

    def released(self, trial_id: str, step: float) -> Iterator[str]:
        """Yield the trials that can start now that `trial_id` has made so many steps."""
        held = self._held.get(trial_id, {})
        for other in [other for other, end in held.items() if (end or math.inf) <= step]:
            del held[other]
            yield other

    def drop(self, trial_id: str, spec: TrialSpec) -> None:
        """Forget a trial that has ended, and delete its branch unless another trial needs that."""
        # It may have been cancelled before its turn.
        self._alike.get(self._key(spec), {}).pop(trial_id, None)
        for held in self._held.values():
            held.pop(trial_id, None)
        self._held.pop(trial_id, None)
        branch = self.branch_of.pop(trial_id, None)
        if branch and branch not in self.branch_of.values():
            folders.drop(self._folder / branch)

    def _shares_steps(self, spec: TrialSpec) -> bool:
        """Return whether a trial's first steps are those of any longer trial."""
        method, params = spec.method, spec.method.params
        if method.source or spec.stop_after or not spec.is_one_plain_fit:
            return False
        # Of other forget rows, epochs make another number of steps than the preview says.
        if spec.validation or spec.field != self._plan.testbed_of(spec).field:
            return False
        return not params["warmup"] and params["schedule"] == "constant"

    def _key(self, spec: TrialSpec) -> str:
        """Hash all of a trial that decides the training which it can share."""
        left_out = [SCALE] if spec.method.takes_scale else []
        left_out += _LENGTH_KEYS if self._shares_steps(spec) else []
        method = spec.identity["method"]
        params = {key: value for key, value in method["params"].items() if key not in left_out}
        rest = {key: value for key, value in spec.identity.items() if key not in _SHARED}
        return hash_json(rest | {"method": method | {"params": params}})
