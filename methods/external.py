"""Stands for the method behind a checkpoint that was made elsewhere."""

from lacuna import InputError, Job, Method


class External(Method):
    """A testbed's `checkpoints` become trials of this class, which load a model and score it."""

    version = 1
    paths = ("model", "base")

    model: str
    """The folder of the model or of a peft adapter."""
    base: str | None = None
    """The folder of the model that an adapter names."""

    def unlearn(self, job: Job) -> None:
        raise InputError("the checkpoint was made elsewhere, so its method cannot be run")
