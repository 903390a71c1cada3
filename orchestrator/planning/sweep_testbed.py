"""A testbed as one sweep uses it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from lacuna.api.method import JobPreview
from lacuna.auditing.scorer_list import protocol_defaults
from lacuna.common.cache import cache_folder
from lacuna.common.errors import InputError, Source, about
from lacuna.common.parallel import Dtype
from lacuna.data.kept_data import base_of
from lacuna.data.testbed import MASK, MODEL, PRE_INJECTION, Testbed
from lacuna.evaluation.mask_noise import chance_margin
from lacuna.modeling.models import meta_model
from lacuna.modeling.weight_files import TensorFiles
from lacuna.plugins.plugin import Plugin
from orchestrator.config.spec import Placement, Scoring, TrialAttempt, TrialSpec
from orchestrator.config.sweep_file import TestbedUse
from orchestrator.planning.workload import Workload, workload
from orchestrator.results.records import Origin
from orchestrator.storage.s3 import is_remote


@dataclass(eq=False)
class SweepTestbed(Testbed):
    """A testbed with the settings under which one sweep uses it."""

    path: Path
    label: str
    argument: str
    """What `--testbed` takes for this testbed, in any working directory."""
    key: str
    """The testbed's key in the sweep file."""
    use: TestbedUse
    field: str
    dtype: Dtype
    scoring: Scoring
    methods: Sequence[tuple[Plugin, Plugin | None]]
    """Each setting of a method that the sweep tries, with its localizer."""
    for_tuning: "SweepTestbed | None" = None
    """The same testbed with the cheap scorers of `search.confirm`."""

    def __post_init__(self) -> None:
        super().__init__(self.path)

    @cached_property
    def preview(self) -> JobPreview:
        model = partial(meta_model, self.path / MODEL)
        forget, retain = self.training_rows(self.field)
        names = self.names(forget + retain)
        return JobPreview(forget, retain, model, self.corpora(), self.documents, names)

    @cached_property
    def workload(self) -> Workload:
        return workload(self, self.field, self.methods, self.scoring.scorers)

    @property
    def origin(self) -> Origin:
        manifest = self.manifest
        sized = {
            scorer.name: {key: scorer.params[key] for key in keys}
            for scorer in self.scoring.scorers
            if (keys := protocol_defaults(scorer, manifest.n_params))
        }
        defaults, synthetic = {"dtype": manifest.dtype}, manifest.synthetic
        return Origin(use=self.argument, defaults=defaults, synthetic=synthetic, scorers=sized)

    @cached_property
    def precision_noise(self) -> float | None:
        if not (self.has(MASK) and any(scorer.cls.reads_mask for scorer in self.scoring.scorers)):
            return None
        return chance_margin(TensorFiles(self.path / MASK), self.forget_mask())

    @property
    def is_cached(self) -> bool:
        return self.path.is_relative_to(cache_folder())

    @property
    def masks(self) -> bool:
        """Whether real people's data is kept out of what the sweep stores."""
        return not (self.manifest.synthetic or self.scoring.show_secrets)

    def check(self, source: Source, key: str, method: Plugin, localizer: Plugin | None) -> None:
        """Raise `InputError` unless the testbed has what the method and its localizer need."""
        for plugin_key, plugin in ((key, method), (f"{key}.localizer", localizer)):
            if plugin:
                with about(source.at(key)):
                    self._check_ground_truth(plugin)
                with about(f"{source.at(f'{plugin_key}.params')}: {plugin.name} on {self.label}"):
                    plugin.build().check(self.preview)

    def _check_ground_truth(self, plugin: Plugin) -> None:
        if plugin.cls.oracle and self.is_target:
            raise InputError(f"an oracle needs {self.missing_mask}")
        if plugin.cls.oracle and not self.has(MASK):
            raise InputError(f"an oracle needs the true mask, but {self.path / MASK} is missing")
        retrains = getattr(plugin.cls, "retrains", False)
        if retrains and self.is_target and not self.has(base_of(self)):
            raise InputError(f"{plugin.name} needs a target with a `corpus` and its `base` model")
        needs_pre_injection = plugin.cls.needs_pre_injection or (retrains and not self.is_target)
        if needs_pre_injection and not self.has(PRE_INJECTION):
            raise InputError(
                f"{plugin.name} needs the pre-injection weights, but {self.path / PRE_INJECTION} "
                "is missing; build with keep_pre_injection, or import with --pre"
            )

    def attempt(self, spec: TrialSpec, **options: Any) -> TrialAttempt:
        """Return an attempt on this testbed. `options` are further fields of `TrialAttempt`."""
        uri = self.use.use if is_remote(self.use.use) else None
        placement = Placement(self.use.layout)
        own = {"trial_id": spec.key, "placement": placement, "scoring": self.scoring}
        return TrialAttempt(spec=spec, testbed=self.path, testbed_uri=uri, **own | options)
