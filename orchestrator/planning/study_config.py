"""What one study searches: one entry of `methods` on one testbed."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lacuna.common.parallel import Dtype
from orchestrator.config.search import Search
from orchestrator.config.spaces import Point, Space
from orchestrator.config.spec import TrialSpec
from orchestrator.planning.sweep_testbed import SweepTestbed
from orchestrator.results.records import TrialInfo


@dataclass(frozen=True)
class StudyConfig:
    testbed: SweepTestbed
    space: Space
    search: Search
    seeds: Sequence[int]
    validation: bool
    """Whether the study tunes on other people or another field, and then runs its front."""
    mask_tuned: bool
    requests: int = 1
    dtype: Dtype | None = None
    """The dtype of a checkpoint that was made elsewhere, in place of the testbed's."""

    @property
    def budget(self) -> int:
        return int(min(self.search.samples or self.space.size, self.space.size))

    def specs(self, point: Point, *, validation: bool) -> list[TrialSpec]:
        """Return the trials of one point of the space, one for each seed."""
        testbed, (method, localizer) = self.testbed, self.space.at(point)
        other_field = validation and self.search.validation_field
        keys: dict[str, Any] = {
            "testbed_hash": testbed.content_hash,
            "field": other_field or testbed.field,
            "validation": validation and not other_field,
            "dtype": self.dtype or testbed.dtype,
            "requests": self.requests,
            "method": method.without_unused(),
            "localizer": localizer and localizer.without_unused(),
        }
        return [TrialSpec(**keys, seed=seed) for seed in self.seeds]

    def info(self, spec: TrialSpec) -> TrialInfo:
        return TrialInfo(
            **spec.model_dump(include={"field", "seed", "dtype", "testbed_hash"}),
            validation=spec.validation or spec.field != self.testbed.field,
            trial_id=spec.key,
            testbed=self.testbed.label,
            n_params=self.testbed.manifest.n_params,
            method=spec.method.name,
            localizer=spec.localizer.name if spec.localizer else None,
            params=json.dumps(spec.params, sort_keys=True),
            oracle=spec.oracle,
            all_data=spec.all_data,
            mask_tuned=self.mask_tuned,
            external=spec.method.is_external,
            precision_noise=self.testbed.precision_noise,
        )
