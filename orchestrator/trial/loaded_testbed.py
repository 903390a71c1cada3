"""A testbed in a worker's memory, with what its trials can reuse."""

from typing import Any

from lacuna.api.method import Localization
from lacuna.data.testbed import Testbed
from lacuna.evaluation.scored_model import UntouchedModel


class LoadedTestbed:
    def __init__(self, testbed: Testbed) -> None:
        self.testbed, self.validation = testbed, Testbed(testbed.path, validation=True)
        self.untouched = UntouchedModel(testbed.open_model(), testbed.encoder)
        self.masks: dict[str, Localization] = {}
        """The latest small masks of built-in localizers."""
        self.job_cache: dict[str, Any] = {}
