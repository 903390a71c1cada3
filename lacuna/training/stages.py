"""Lets one fit go on where another has ended."""

from dataclasses import dataclass, field
from typing import Any

from torch import Tensor


@dataclass
class TrainingState:
    """Give the same one to several fits, and each continues the optimiser and the batches.

    The optimiser's state waits between the fits in main memory, or on a GPU that has room. Under
    LoRA each fit starts with new adapters and a new optimiser, and only the batches go on.

    Example:
        >>> state, keep = lacuna.TrainingState(), lacuna.Term(job.encode(job.retain), batch_size=4)
        >>> for _ in range(2):
        ...     job.fit(job.model, [keep], lacuna.Recipe(lr=1e-4, steps=3), state=state)
        >>> state.steps
        6
    """

    steps: int = 0
    """The number of updates that the fits have made."""
    tensors: dict[str, dict[str, Tensor]] = field(default_factory=dict, repr=False)
    """Each trained weight's master tensor and optimiser moments."""
    optimizer_steps: int = 0
    of_hook: dict[str, Any] = field(default_factory=dict, repr=False)
    """What a `gradient` hook has put into `step.state`."""
