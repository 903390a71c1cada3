"""A testbed in a worker's memory, with what its trials can reuse."""

from collections.abc import Callable
from typing import Any

from lacuna.api.method import Localization
from lacuna.data.testbed import Testbed
from lacuna.evaluation.scored_model import ScoredModel
from lacuna.modeling import copies
from lacuna.modeling.types import CausalLM


class UntouchedModel(ScoredModel):
    """The untouched model, which is on the device only while it computes a new result."""

    scored: CausalLM | None = None
    """The model that is being scored, which is offloaded meanwhile."""

    def cached(self, key: Any, compute: Callable[[], Any]) -> Any:
        def compute_alone() -> Any:
            if self.scored is not None:
                copies.offload(self.scored)
            result = compute()
            copies.offload(self.model)
            return result

        return super().cached(key, compute_alone)


class LoadedTestbed:
    def __init__(self, testbed: Testbed) -> None:
        self.testbed, self.validation = testbed, Testbed(testbed.path, validation=True)
        self.untouched = UntouchedModel(testbed.open_model(), testbed.encoder)
        self.masks: dict[str, Localization] = {}
        """The latest small masks of built-in localizers."""
        self.job_cache: dict[str, Any] = {}
