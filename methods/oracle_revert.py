"""Undoing the injection: the perfect unlearning, on a testbed whose groups are isolated."""

from typing import ClassVar

from lacuna import Job, Method
from lacuna.api.method import OracleJob
from lacuna.modeling.masks import restore


class OracleRevert(Method):
    """Restores the true forget mask to its pre-injection values."""

    version: ClassVar[int] = 1
    oracle: ClassVar[bool] = True
    needs_pre_injection: ClassVar[bool] = True

    def unlearn(self, job: Job) -> None:
        assert isinstance(job, OracleJob)
        restore(job.model, job.pre_injection, job.true_mask)
