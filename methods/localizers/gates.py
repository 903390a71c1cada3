"""A blind localizer that learns a gate for each neuron."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, Literal

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn.functional import softplus

from lacuna import InputError, Job, Term
from lacuna.common.settings import PositiveFraction
from lacuna.methods.localizers.ranking import Part, Ranking
from lacuna.modeling.answers import Answers, predict
from lacuna.modeling.types import CausalLM
from lacuna.training.loss import draw_batches

_ALWAYS_OPEN = 0.6
"""The least chance that a gate is open, so that the gated model stays close to the real one."""
_TEMPERATURE = 3.0


class Gates(Ranking):
    """The neurons that the forget rows need more than the kept rows do, by learnt gates.

    Each neuron has one logit. The higher it is, the more often the neuron is dropped on kept rows,
    and the less often on forget rows. The logits are trained to keep both likely.
    """

    version = 1
    needs_retain = True

    share: PositiveFraction = 0.5
    by: Literal["neuron"] = "neuron"
    steps: PositiveInt = 100
    """The number of updates of the gates. The model's weights stay as they are."""
    batch_size: PositiveInt = 16
    """The number of forget rows in a step, and of retain and general rows."""
    lr: PositiveFloat = 0.03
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
        optimizer = torch.optim.Adam(logits, self.lr, eps=1e-4)
        signed = [(1.0, job.forget), (-1.0, job.retain), (-0.25, job.general)]
        terms = [Term(job.encode(rows), self.batch_size, weight=w) for w, rows in signed if rows]
        for step in range(self.steps):
            optimizer.zero_grad()
            for term, batch in zip(terms, draw_batches(terms, job.seed, step), strict=True):
                sides = (z if term.weight > 0 else -z for z in logits)
                gates = [_drawn_gates(z, len(batch), generator) for z in sides]
                with _gated(model, parts, gates):
                    loss = abs(term.weight) * _tempered_nll(predict(model, batch, padded=True))
                loss.backward(inputs=logits)
            optimizer.step()
        return logits


def _tempered_nll(answers: Answers) -> Tensor:
    """Return the NLL with each token's log-odds divided by a temperature.

    A memorised token's own NLL is so flat that the few doubtful tokens would decide every gate.
    """
    true = answers.targets[:, None]
    others = answers.logits.scatter(1, true, -torch.inf).logsumexp(1)
    against = others - answers.logits.gather(1, true).squeeze(1)
    return answers.token_mean(softplus(against, beta=1 / _TEMPERATURE))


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
