"""Trials that differ only in their number of steps share one training run.

The longest of them trains. Where it passes the end of a shorter one, it stores a *branch*: the
weights and the reports so far. The shorter trial is then only scored. A trial that finds no branch
trains by itself, and gets the same result.
"""

import shutil
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from pydantic import BaseModel

from lacuna.api.loss_method import LossMethod
from lacuna.common.files import atomic, hash_json
from lacuna.distributed import ranks
from lacuna.modeling import copies
from lacuna.modeling.encoding import Row
from lacuna.modeling.models import Dtype
from lacuna.modeling.types import CausalLM
from lacuna.training.checkpoints import read_state, write_state
from orchestrator.config.spec import TrialSpec
from orchestrator.planning import estimates
from orchestrator.planning.sweep_testbed import SweepTestbed
from orchestrator.results.records import Report
from orchestrator.storage import folders

_LENGTH_KEYS = ("steps", "epochs", "preset")
_STATE = "branch.json"


class Branch(BaseModel):
    """What a trial knows when its training ends, apart from its weights."""

    step: int
    loss: float | None
    seconds: float
    reports: list[Report]
    corpus: Sequence[Row]
    conflict_rate: float | None

    def write(self, folder: Path, model: CausalLM, dtype: Dtype) -> None:
        if folder.exists():  # from an earlier try of the longer trial
            return
        with atomic(folder) as draft:
            weights = model.named_parameters()
            kind = getattr(torch, dtype)
            write_state(draft, ((name, {"weight": w.detach().to(kind)}) for name, w in weights))
            (draft / _STATE).write_text(self.model_dump_json(), "utf-8")

    @classmethod
    def read(cls, folder: Path | None, model: CausalLM) -> "Branch | None":
        """Give `model` the weights of the branch in `folder`, if every rank finds one there."""
        if ranks.any_rank(not (folder and folder.exists())) or not folder:
            return None
        for name, weight in model.named_parameters():
            copies.assign(weight, read_state(folder, name, "weight"))
        return cls.model_validate_json((folder / _STATE).read_bytes())


class BranchPlanner:
    """The driver's side: which waiting trial leads, and when the others may start."""

    def __init__(self, beds: Sequence[SweepTestbed], folder: Path) -> None:
        self._beds = {bed.testbed.content_hash: bed for bed in beds}
        self._folder = folder
        self._alike: dict[str, dict[str, int]] = defaultdict(dict)
        """The steps of the waiting trials, by all else that defines them."""
        self._held: dict[str, dict[str, int]] = {}
        """The steps of the trials that wait for a branch, by the trial that stores it."""

    def add(self, spec: TrialSpec) -> None:
        if key := _key(spec):
            rows = len(self._beds[spec.testbed_hash].preview.forget)
            self._alike[key][spec.trial_id] = spec.method.build().steps_for(rows)

    def lead(self, spec: TrialSpec) -> tuple[str, dict[str, int]]:
        """The trial to run when it is `spec`'s turn, and the shorter ones that now wait for it."""
        alike = self._alike.pop(_key(spec), {})
        size = estimates.weights_size(self._beds[spec.testbed_hash])
        # Other trials need the disk too, so branches may take only a quarter of what is free.
        if spec.trial_id not in alike or 4 * len(alike) * size > shutil.disk_usage(self._folder)[2]:
            return spec.trial_id, {}
        leader = max(alike, key=alike.__getitem__)
        del alike[leader]
        self._held[leader] = dict(alike)
        return leader, alike

    def released(self, trial_id: str, step: float) -> Iterator[str]:
        """The trials that can start now that `trial_id` has made so many steps."""
        held = self._held.get(trial_id, {})
        for other in [other for other, steps in held.items() if steps <= step]:
            del held[other]
            yield other

    def drop(self, trial_id: str) -> None:
        """Forget a trial that has ended."""
        self._held.pop(trial_id, None)
        folders.drop(self._folder / trial_id)


def _key(spec: TrialSpec) -> str:
    """All but a trial's length. It is empty where the length may change the steps before."""
    method, params = spec.method, spec.method.params
    if method.source or method.cls.unlearn is not LossMethod.unlearn:
        return ""
    # Under validation there are other forget rows, of which epochs make another number of steps.
    if params["warmup"] or params["schedule"] != "constant" or spec.validation:
        return ""
    if spec.stopper or spec.load_from:
        return ""
    rest = {key: value for key, value in params.items() if key not in _LENGTH_KEYS}
    localizer = spec.localizer and spec.localizer.identity()
    return hash_json([spec.testbed_hash, method.name, rest, localizer, spec.seed])
