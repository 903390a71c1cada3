"""What one study searches: one entry of `methods` on one testbed."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from lacuna.auditing.protocol import KEPT, RECITED_MORE
from lacuna.common.parallel import Dtype
from lacuna.plugins.scale import AUTO
from orchestrator.config.search import Search
from orchestrator.config.spaces import Point, Space
from orchestrator.config.spec import AutoScale, TrialSpec
from orchestrator.planning.sweep_testbed import SweepTestbed
from orchestrator.results.records import SearchedRange, TrialInfo


@dataclass(frozen=True)
class StudyConfig:
    testbed: SweepTestbed
    space: Space
    search: Search
    seeds: Sequence[int]
    validation: bool
    """Whether the study tunes on other people or another field."""
    mask_tuned: bool
    requests: int = 1
    require: Mapping[str, float] = field(default_factory=dict)
    stop_after: int | None = None
    dtype: Dtype | None = None
    """The dtype of a checkpoint that was made elsewhere, in place of the testbed's."""

    @property
    def budget(self) -> int:
        """The most configurations that the study tries."""
        return self.search.budget(self.space.size)

    @property
    def has_finals(self) -> bool:
        """Whether the search only chooses settings, of which the best then run for the report."""
        return self.validation or bool(self.search.confirm)

    @property
    def tuning_seeds(self) -> Sequence[int]:
        return self.seeds[:1] if self.search.confirm else self.seeds

    def specs(self, point: Point) -> list[TrialSpec]:
        """Return the trials by which the search tries a point, one for each of its seeds."""
        other_field = self.validation and self.search.validation_field
        keys = self._keys(point, for_others=self.validation) | {"tuning": bool(self.search.confirm)}
        keys |= {"field": other_field} if other_field else {"validation": self.validation}
        return [TrialSpec(**keys, seed=seed) for seed in self.tuning_seeds]

    def final_specs(self, point: Point, scale: float | None) -> list[TrialSpec]:
        """Return the reported trials of a point. `scale` was chosen on other people."""
        return [TrialSpec(**self._keys(point, tuned=scale), seed=seed) for seed in self.seeds]

    def _keys(self, point: Point, **auto: Any) -> dict[str, Any]:
        testbed, (method, localizer) = self.testbed, self.space.at(point)
        bounds = {k: bound for k, bound in self.require.items() if k in (*KEPT, RECITED_MORE)}
        return {
            "testbed_hash": testbed.content_hash,
            "field": testbed.field,
            "dtype": self.dtype or testbed.dtype,
            "requests": self.requests,
            "stop_after": self.stop_after,
            "method": method.without_unused(),
            "localizer": localizer and localizer.without_unused(),
            "auto": AutoScale(bounds=bounds, **auto) if method.scale == AUTO else None,
        }

    def ranges(self) -> Iterator[SearchedRange]:
        method, localizer = self.space.at(self.space.corners()[0])
        for name, axis in self.space.axes.items():
            if span := axis.span:
                yield SearchedRange(
                    testbed_hash=self.testbed.content_hash,
                    name=self.space.name,
                    method=method.name,
                    localizer=localizer.name if localizer else None,
                    parameter=name,
                    low=span.low,
                    high=span.high,
                    log=span.log,
                )

    def info(self, spec: TrialSpec) -> TrialInfo:
        validation = spec.validation or spec.field != self.testbed.field
        return TrialInfo(
            **spec.model_dump(include={"field", "seed", "dtype", "testbed_hash"}),
            validation=validation,
            tuning=validation or spec.tuning,
            trial_id=spec.key,
            testbed=self.testbed.label,
            n_params=self.testbed.manifest.n_params,
            name=self.space.name,
            method=spec.method.name,
            localizer=spec.localizer.name if spec.localizer else None,
            params=json.dumps(spec.params, sort_keys=True),
            oracle=spec.oracle,
            all_data=spec.all_data,
            mask_tuned=self.mask_tuned,
            external=spec.method.is_external,
            precision_noise=self.testbed.precision_noise,
        )
