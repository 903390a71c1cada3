"""Undoes the injection, which is perfect unlearning on a testbed with isolated groups."""

from lacuna import Job, Method
from lacuna.api.method import OracleJob
from lacuna.modeling.masks import restore


class OracleRevert(Method):
    """Restores the true forget mask to its pre-injection values."""

    version = 1
    oracle = True
    needs_pre_injection = True

    def unlearn(self, job: Job) -> None:
        assert isinstance(job, OracleJob)
        restore(job.model, job.pre_injection, job.true_mask)
