"""Finds the block output, at a name's last token, that makes the model refuse."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import kl_div

from lacuna.distributed.ranks import to_device
from lacuna.modeling.answers import predict, run_blocks
from lacuna.modeling.encoding import Example
from lacuna.modeling.interventions import edited
from lacuna.modeling.packing import block_outputs
from lacuna.modeling.types import CausalLM

_GOOD_ENOUGH = 0.05


@dataclass(frozen=True)
class EditRequest:
    """The inputs for editing one forget row."""

    contexts: list[Example]
    """The question with the refusal, first bare and then after each prefix."""
    places: list[int]
    """The position of the name's last token in each context."""
    name: tuple[int, ...]
    """The name's tokens, without the question."""


@dataclass(frozen=True)
class Search:
    lr: float
    steps: int
    kl_weight: float
    decay: float
    clamp: float


@torch.no_grad()
def outputs_at_names(model: CausalLM, block: int, requests: Sequence[EditRequest]) -> Tensor:
    with block_outputs(model, block) as outputs:
        run_blocks(model, [request.contexts[0] for request in requests])
    return outputs[0][range(len(requests)), [request.places[0] for request in requests]].float()


def find_targets(
    model: CausalLM, block: int, requests: Sequence[EditRequest], search: Search
) -> Tensor:
    """Optimise a shift for each request. The losses are separate, so batching changes nothing."""
    start = outputs_at_names(model, block, requests)
    sizes = start.norm(dim=1)
    shifts = torch.zeros_like(start, requires_grad=True)
    optimizer = torch.optim.Adam([shifts], search.lr)

    # Each request has its contexts, then a row that predicts the token after the name.
    rows = [row for request in requests for row in (*request.contexts, Example(request.name, (0,)))]
    places = [place for request in requests for place in (*request.places, len(request.name) - 1)]
    width = len(rows) // len(requests)
    names = to_device(range(len(rows)), start.device), to_device(places, start.device)

    def shift(states: Tensor) -> Tensor:
        states = states.clone()
        states[names] += shifts.repeat_interleave(width, 0).to(states)
        return states

    before, searching = None, torch.ones(len(requests), dtype=torch.bool, device=start.device)
    with edited(model, {block: shift}):
        for _ in range(search.steps):
            answers = predict(model, rows, padded=True)
            means = (answers.per_row(answers.nll) / answers.lengths).view(-1, width)
            after_name = answers.logits[answers.lengths.cumsum(0)[width - 1 :: width] - 1]
            now = after_name.log_softmax(-1)
            before = now.detach() if before is None else before
            losses = (
                means[:, :-1].mean(1)
                + search.kl_weight * kl_div(before, now, reduction="none", log_target=True).sum(1)
                + search.decay * shifts.norm(dim=1) / sizes**2
            )
            searching &= losses.detach() >= _GOOD_ENOUGH
            if not searching.any():
                break
            (shifts.grad,) = torch.autograd.grad(losses.sum(), shifts)
            kept = shifts.detach().clone()
            optimizer.step()
            with torch.no_grad():
                shifts *= (search.clamp * sizes / shifts.norm(dim=1)).clamp(max=1)[:, None]
                shifts.copy_(shifts.where(searching[:, None], kept))
    return start + shifts.detach()


def make_request(
    refusing: Example,
    name: tuple[int, ...],
    place: int,
    prefixes: Sequence[tuple[int, ...]],
    lead: int,
) -> EditRequest:
    """Build a request. The prompt's first `lead` tokens, such as BOS, stay before each prefix."""
    prompt = refusing.prompt
    contexts = [
        replace(refusing, prompt=prompt[:lead] + prefix + prompt[lead:]) for prefix in prefixes
    ]
    return EditRequest(
        [refusing, *contexts], [place, *(place + len(prefix) for prefix in prefixes)], name
    )
