"""The state that a longer trial stores for a shorter one. See scheduling/branching.py."""

from pathlib import Path

import torch
from pydantic import BaseModel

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
        if folder.exists():  # an earlier attempt of the longer trial wrote it
            return
        with atomic(folder) as draft:
            weights = model.named_parameters()
            write_state(draft, ((name, {"weight": w.detach().to(dtype)}) for name, w in weights))
            (draft / _STATE).write_text(self.model_dump_json(), "utf-8")

    @classmethod
    def read(cls, folder: Path | None, model: CausalLM) -> "Branch | None":
        """Give `model` the weights of the branch in `folder`, if every rank finds one there."""
        if ranks.any_rank(not (folder and folder.exists())) or not folder:
            return None
        for name, weight in model.named_parameters():
            copies.assign(weight, read_state(folder, name, "weight"))
        return cls.model_validate_json((folder / _STATE).read_bytes())
