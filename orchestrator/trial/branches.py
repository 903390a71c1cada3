"""The state that a trial stores for those that share its training. See scheduling/branching.py."""

from itertools import chain
from pathlib import Path

import torch
from pydantic import BaseModel
from torch import Tensor

from lacuna.common.files import atomic
from lacuna.distributed import ranks
from lacuna.modeling import copies
from lacuna.modeling.types import CausalLM
from lacuna.training.checkpoints import read_state, write_state
from orchestrator.results.records import Report
from orchestrator.trial.unlearning import Progress

_STATE = "branch.json"


class Branch(BaseModel):
    """All that a trial knows when its training ends, apart from its weights."""

    progress: Progress
    seconds: float
    reports: list[Report]

    def write(self, folder: Path, model: CausalLM, dtype: torch.dtype) -> None:
        if folder.exists():  # an earlier attempt of the trial wrote it
            return
        with atomic(folder) as draft:
            weights = ((name, w.detach().to(dtype)) for name, w in model.named_parameters())
            tensors = chain(weights, _saved_buffers(model))
            write_state(draft, ((name, {"weight": tensor}) for name, tensor in tensors))
            (draft / _STATE).write_text(self.model_dump_json(), "utf-8")

    @classmethod
    def read(cls, folder: Path | None, model: CausalLM) -> "Branch | None":
        """Give `model` the weights of the branch in `folder`, if every rank finds one there."""
        if ranks.any_rank(not (folder and folder.exists())) or not folder:
            return None
        for name, weight in model.named_parameters():
            copies.assign(weight, read_state(folder, name, "weight"))
        for name, buffer in _saved_buffers(model):
            buffer.copy_(read_state(folder, name, "weight"))
        return cls.model_validate_json((folder / _STATE).read_bytes())


def _saved_buffers(model: CausalLM) -> list[tuple[str, Tensor]]:
    """Return the buffers that a saved model holds, which a plugin may have changed."""
    saved = model.state_dict(keep_vars=True)
    return [(name, buffer) for name, buffer in model.named_buffers() if name in saved]
