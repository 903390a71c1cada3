"""A testbed as one sweep uses it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from lacuna.api.method import JobPreview
from lacuna.common.errors import InputError, about
from lacuna.data.testbed import MASK, MODEL, PRE_INJECTION, Testbed
from lacuna.modeling.models import Dtype, meta_model
from orchestrator.config.plugins import Plugin
from orchestrator.config.spec import Scoring, TrialSpec
from orchestrator.config.sweep_file import TestbedUse
from orchestrator.planning.workload import Workload, workload
from orchestrator.results.records import Origin, TrialInfo
from orchestrator.storage.s3 import is_remote
from testbeds import embedded


@dataclass(frozen=True)
class SweepTestbed:
    label: str
    key: str
    """Its place in the sweep file."""
    use: TestbedUse
    testbed: Testbed
    field: str
    dtype: Dtype
    scoring: Scoring
    methods: Sequence[tuple[Plugin, Plugin | None]]
    """Each setting of a method that the sweep tries, with its localizer."""

    @cached_property
    def preview(self) -> JobPreview:
        testbed = self.testbed
        outline = partial(meta_model, testbed.path / MODEL)
        return JobPreview(*testbed.given(self.field), outline, testbed.corpora())

    @cached_property
    def workload(self) -> Workload:
        return workload(self.testbed, self.field, self.methods, self.scoring.scorers)

    @property
    def origin(self) -> Origin:
        use, manifest = self.use.use, self.testbed.manifest
        named = not self.use.probes and (is_remote(use) or use in embedded())
        return Origin(
            use=use if named else str(self.testbed.path),
            defaults={"dtype": manifest.dtype},
            synthetic=manifest.synthetic,
        )

    def check(self, key: str, method: Plugin, localizer: Plugin | None) -> None:
        """Raise `InputError` unless the testbed has what these two need."""
        for at, plugin in ((key, method), (f"{key}.localizer", localizer)):
            if plugin:
                with about(key):
                    _check_truth(plugin, self.testbed)
                with about(f"{at}.params: on {self.label}"):
                    plugin.build().check(self.preview)

    def spec(
        self, method: Plugin, localizer: Plugin | None, seed: int, validation: bool
    ) -> TrialSpec:
        return TrialSpec(
            testbed=self.testbed.path,
            testbed_hash=self.testbed.content_hash,
            testbed_uri=self.use.use if is_remote(self.use.use) else None,
            field=self.field,
            method=method,
            localizer=localizer,
            seed=seed,
            validation=validation,
            dtype=self.dtype,
            layout=self.use.layout,
            scoring=self.scoring,
        )

    def entry(self, spec: TrialSpec, mask_tuned: bool) -> TrialInfo:
        return TrialInfo(
            trial_id=spec.trial_id,
            testbed=self.label,
            n_params=self.testbed.manifest.n_params,
            field=spec.field,
            method=spec.method.name,
            localizer=spec.localizer.name if spec.localizer else None,
            params=json.dumps(spec.params, sort_keys=True),
            seed=spec.seed,
            oracle=spec.oracle,
            dtype=spec.dtype,
            testbed_hash=spec.testbed_hash,
            validation=spec.validation,
            mask_tuned=mask_tuned,
        )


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
