"""What a trial is asked to do."""

from functools import cached_property
from pathlib import Path
from typing import Any

from lacuna.common.files import hash_json
from lacuna.common.settings import Settings
from lacuna.distributed.ranks import ParallelConfig
from lacuna.modeling.models import Dtype
from lacuna.training import loop
from orchestrator.config.plugins import Plugin
from orchestrator.config.pruner import Pruner


class Scoring(Settings):
    """How trials are measured. None of it changes the weights that a trial ends with."""

    scorers: list[Plugin]
    report_every: int
    attack_every: int | None = None

    @cached_property
    def signatures(self) -> dict[str, str]:
        """For each scorer, a hash of all that defines its figures."""
        return {
            each.name: hash_json([each.cls.version, each.params | each.inputs, each.source])[:16]
            for each in self.scorers
        }

    @property
    def intervals(self) -> tuple[int, int | None]:
        return self.report_every, self.attack_every

    @cached_property
    def signature(self) -> str:
        return hash_json([self.signatures, self.intervals])[:8]


class TrialSpec(Settings):
    testbed: Path
    testbed_hash: str
    testbed_uri: str | None = None
    """Where a node that lacks the testbed fetches it, if not from the driver."""
    field: str
    method: Plugin
    localizer: Plugin | None
    seed: int
    validation: bool = False
    dtype: Dtype
    """Weights are rounded to this before they are scored or saved."""
    layout: ParallelConfig
    gpus: float = 0
    """For each rank of a sweep's trial."""
    threads: int | None = None
    """For each rank, in place of the number that its process has."""
    one_node: bool = False
    """Whether the ranks must share a node."""
    scoring: Scoring
    stopper: Pruner | None = None
    checkpoints: tuple[str, float] | None = None
    """Their place, and the seconds between them."""
    save_to: str | Path | None = None
    load_from: str | Path | None = None
    """Weights that an earlier run kept, to be scored in place of training."""
    shared: Path | None = None
    """A folder through which trials share the untouched model's scores, and their branches."""
    branches: dict[str, int] = {}  # noqa: RUF012 (pydantic copies defaults)
    """The shorter trials for which this one stores a branch, and their steps."""

    @cached_property
    def trial_id(self) -> str:
        localizer = self.localizer and self.localizer.identity()
        identity: list[Any] = [self.testbed_hash, self.field, self.method.identity(), localizer]
        identity += [self.dtype, self.seed]
        # Later additions count only where they differ from release 0.1.0, whose ids must stay.
        if self.validation:
            identity.append("validation")
        if loop.VERSION > 1:
            identity.append(f"training {loop.VERSION}")
        return hash_json(identity)[:16]

    @property
    def oracle(self) -> bool:
        return any(each.cls.oracle for each in (self.method, self.localizer) if each)

    @property
    def params(self) -> dict[str, Any]:
        """Every hyperparameter, under the keys that `lacuna run --set` takes."""
        of_localizer = self.localizer.params if self.localizer else {}
        return {**self.method.params, **{f"localizer.{k}": v for k, v in of_localizer.items()}}
