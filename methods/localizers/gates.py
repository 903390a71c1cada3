"""A blind localizer that learns a gate for each neuron."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, Literal

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from lacuna import InputError, Job, Term
from lacuna.common.settings import PositiveFraction
from lacuna.methods.localizers.ranking import Part, Ranking
from lacuna.modeling.answers import predict
from lacuna.modeling.types import CausalLM
from lacuna.training.loss import draw_batches, nll

_ALWAYS_OPEN = 0.3
"""The least chance that a gate is open, so that every neuron keeps getting a gradient."""


class Gates(Ranking):
    """The neurons that the forget rows need more than the kept rows do, by learnt gates.

    Each neuron has one logit. The higher it is, the more often the neuron is dropped on kept rows,
    and the less often on forget rows. The logits are trained to keep both likely.
    """

    version = 1
    needs_retain = True

    share: PositiveFraction = 0.5
    by: Literal["neuron"] = "neuron"
    steps: PositiveInt = 150
    """The number of updates of the gates. The model's weights stay as they are."""
    batch_size: PositiveInt = 16
    """The number of forget rows in a step, and of retain and general rows."""
    lr: PositiveFloat = 0.1
    """Adam's learning rate for the logits."""

    def parts(self, model: CausalLM) -> list[Part]:
        parts = super().parts(model)
        if any(part.mlp and len(part.mlp.shape) > 1 for part in parts):
            cause = f"cannot gate the neurons within the experts of {type(model).__name__}"
            raise InputError(f"{cause}; try saliency")
        return parts

    def scores(self, job: Job, parts: Sequence[Part]) -> list[Tensor]:
        model, generator = job.model, torch.Generator().manual_seed(job.seed)
        logits = [torch.zeros(p.shape, device=model.device, requires_grad=True) for p in parts]
        optimizer = torch.optim.Adam(logits, self.lr)
        signed = [(1.0, job.forget), (-0.5, job.retain), (-0.5, job.general or job.retain)]
        terms = [Term(job.encode(rows), self.batch_size, weight=sign) for sign, rows in signed]
        for step in range(self.steps):
            optimizer.zero_grad()
            for term, batch in zip(terms, draw_batches(terms, job.seed, step), strict=True):
                sides = (z if term.weight > 0 else -z for z in logits)
                gates = [_drawn_gates(z, len(batch), generator) for z in sides]
                with _gated(model, parts, gates):
                    loss = abs(term.weight) * nll(predict(model, batch, padded=True))
                loss.backward(inputs=logits)
            optimizer.step()
        return logits


def _drawn_gates(logits: Tensor, rows: int, generator: torch.Generator) -> Tensor:
    """Open or close each neuron for each row. Gradients pass straight through to the logits."""
    chance = _ALWAYS_OPEN + (1 - _ALWAYS_OPEN) * logits.sigmoid()
    is_open = torch.rand(rows, len(logits), generator=generator).to(logits.device) < chance
    return is_open + chance - chance.detach()


@contextmanager
def _gated(model: CausalLM, parts: Sequence[Part], gates: Sequence[Tensor]) -> Iterator[None]:
    """Multiply each MLP's neurons by its gates, which are [rows, neurons]."""

    def multiply(gate: Tensor, _layer: Any, args: tuple[Tensor, ...]) -> Tensor:
        neurons = args[0].reshape(len(gate), -1, gate.shape[1])
        return (neurons * gate[:, None].to(neurons.dtype)).view_as(args[0])

    with ExitStack() as hooks:
        for part, gate in zip(parts, gates, strict=True):
            layer = model.get_submodule(part.names[-1].removesuffix(".weight"))
            hooks.enter_context(layer.register_forward_pre_hook(partial(multiply, gate)))
        yield
