"""Representation misdirection for unlearning (arXiv 2403.03218)."""

from dataclasses import replace
from typing import Literal

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor

from lacuna import Answers, InputError, Job, LossMethod
from lacuna.api.method import JobPreview
from lacuna.distributed.ranks import compute_dtype, to_device
from lacuna.methods.presets import around
from lacuna.modeling.families import Architecture
from lacuna.modeling.interventions import block_count
from lacuna.modeling.masks import Mask, whole
from lacuna.modeling.types import CausalLM
from lacuna.training.loss import ROUNDING, Loss, Term
from lacuna.training.open_unlearning import label_positions

_BF16_ROUNDING = 3 * torch.finfo(torch.bfloat16).eps
"""How far rounding moves a state in bf16, as a share of its length. SmolLM2's moved 2.1 eps."""


class RMU(LossMethod):
    """Steers one block's output on the forget rows to a random direction."""

    version = 1
    presets = {
        "paper": {"lr": 5e-5, "steps": 80, "alpha": 1, "block": 7, "c": 2, "mlps": 3},
        "zephyr": {"lr": 5e-5, "steps": 150, "alpha": 1200, "block": 7, "c": 6.5, "mlps": 3}
        | {"batch_size": 4, "max_grad_norm": None, "adam_epsilon": 1e-6},
    }
    space = {"lr": around(5e-4), "c": [2, 20], "alpha": [10, 100]}

    lr: PositiveFloat = 5e-4
    alpha: NonNegativeFloat = 30.0
    retain_loss: Literal["states", "nll", "kl"] = "states"  # type: ignore[assignment]
    """The retain term keeps the block's output as it was, or is the NLL or the KL divergence."""
    block: NonNegativeInt | None = None
    """The block to steer, counted from 0. The default is the middle one."""
    c: PositiveFloat = 20.0
    """The norm of the random target vector."""
    mlps: PositiveInt | None = None
    """Train only the down projections of this many MLPs, up to the one of `block`."""

    def check(self, preview: JobPreview) -> None:
        super().check(preview)
        if self._block(preview.model) >= (count := block_count(preview.model)):
            raise InputError(f"block: the model's blocks are 0 to {count - 1}")
        if self.lat_epsilon and self.attacked_block(preview.model) > self._block(preview.model):
            raise InputError("lat_block: is above `block`, whose output the attack could not reach")
        self._trained(preview.model)

    def _block(self, model: CausalLM) -> int:
        return block_count(model) // 2 if self.block is None else self.block

    def forget_loss(self, answers: Answers, job: Job) -> Tensor:
        assert answers.states is not None
        generator = torch.Generator().manual_seed(job.seed)
        direction = torch.rand(answers.states.shape[1], generator=generator)
        direction = to_device(direction, answers.states.device)
        return self._squared_error(answers, self.c * direction / direction.norm())

    def retain_term(self, answers: Answers, job: Job) -> Tensor:
        if self.retain_loss != "states":
            return super().retain_term(answers, job)
        now, before = answers.states, answers.under(job.model, self._block(job.model)).states
        assert now is not None and before is not None
        # Ignore rounding-sized differences from the reference activations. They vary with micro-
        # batching, and Adam would scale them to full updates.
        same = (now - before).abs() <= ROUNDING * before.abs().amax(-1, keepdim=True)
        if compute_dtype() == torch.bfloat16:
            distance, length = (each.norm(dim=-1, keepdim=True) for each in (now - before, before))
            same = distance <= _BF16_ROUNDING * length
        return self._squared_error(answers, now.detach().where(same, before))

    def _squared_error(self, answers: Answers, target: Tensor) -> Tensor:
        assert answers.states is not None
        return self.conventions.mean_error(answers, (answers.states - target).square().mean(-1))

    def forgetting(self, job: Job) -> Term:
        return self.conventions.placed(super().forgetting(job), label_positions)

    def retaining(self, job: Job) -> Term:
        term, of_states = super().retaining(job), self.retain_loss == "states"
        return self.conventions.placed(term, label_positions) if of_states else term

    def loss(self, job: Job) -> Loss:
        return [replace(term, block=self._block(job.model)) for term in super().loss(job)]

    def where(self, job: Job) -> Mask | None:
        return self._trained(job.model)

    def _trained(self, model: CausalLM) -> Mask | None:
        if self.mlps is None:
            return None
        architecture, last = Architecture(model), self._block(model)
        blocks = [mlps for block in range(last + 1) if (mlps := architecture.mlps_of(block))]
        if not blocks:
            raise InputError(f"mlps: {architecture.name} has no MLP up to block {last}")
        return whole(mlp.down_projection for mlps in blocks[-self.mlps :] for mlp in mlps)
