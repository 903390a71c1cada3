"""Loss terms that are minimised under a worst-case change of the weights or the hidden states."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from lacuna.distributed.ranks import to_device
from lacuna.modeling.answers import Answers
from lacuna.training.loss import Term
from lacuna.training.step import TrainingStep
from lacuna.training.weights import Weights


def with_gradient(term: Term, gradient: Callable[[TrainingStep, Term], Weights]) -> Term:
    """Return a term whose gradient is `gradient(step, term)`, on top of any that it has."""
    inner = term.gradient
    return replace(term, gradient=lambda step, own: gradient(step, replace(own, gradient=inner)))


@dataclass(frozen=True)
class SharpnessAware:
    """Takes the gradient at a distance `rho` uphill (arXiv 2010.01412 and 2502.05374)."""

    rho: float

    def __call__(self, step: TrainingStep, term: Term) -> Weights:
        with step.shifted(self.rho * step.grad(term).unit()):
            return step.grad(term)


@dataclass(frozen=True)
class LatentAdversary:
    """Takes the gradient after an attack on one block's output (arXiv 2407.15549).

    The attack raises the term, with a vector of length at most `epsilon` for each position of the
    prompt. Rows are attacked independently, so it does not matter how a batch is divided.
    """

    block: int
    hidden: int
    epsilon: float
    steps: int
    lr: float
    whole_rows: bool
    """Whether the rows are plain text, all of whose positions are attacked."""

    def __call__(self, step: TrainingStep, term: Term) -> Weights:
        def attacked(answers: Answers) -> Tensor:
            def value(added: Tensor) -> Tensor:
                return term.value(step.predict(answers, {self.block: added}, term.block))

            return value(self._attack(answers, value))

        return step.grad(replace(term, value=attacked))

    def _attack(self, answers: Answers, value: Callable[[Tensor], Tensor]) -> Tensor:
        sizes = [len(e.inputs if self.whole_rows else e.prompt) for e in answers.examples]
        inside = [[[position < size] for position in range(max(sizes))] for size in sizes]
        mask = to_device(inside, answers.logits.device)
        added = answers.logits.new_zeros(len(sizes), max(sizes), self.hidden).requires_grad_()
        # With Adam's usual epsilon, the attack would stall on a loss that has levelled off.
        optimizer = torch.optim.Adam([added], self.lr, eps=1e-12, maximize=True)
        for _ in range(self.steps):
            [added.grad] = torch.autograd.grad(value(added * mask), added)
            optimizer.step()
            added.data *= self.epsilon / added.data.norm(dim=-1, keepdim=True).clamp(self.epsilon)
        return added.detach()
