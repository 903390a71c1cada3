"""The block output, at a name's last token, that would make the model refuse."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import kl_div

from lacuna.distributed.ranks import to_device
from lacuna.modeling.answers import block_module, pad, predict, states_of
from lacuna.modeling.encoding import Example
from lacuna.modeling.types import CausalLM

_GOOD_ENOUGH = 0.05


@dataclass(frozen=True)
class Request:
    """One forget row."""

    contexts: list[Example]
    """The question with the refusal: bare, and then after each prefix."""
    places: list[int]
    """Where the name ends in each."""
    name: tuple[int, ...]
    """The name on its own."""


@dataclass(frozen=True)
class Search:
    lr: float
    steps: int
    kl_weight: float
    decay: float
    clamp: float


@torch.no_grad()
def outputs_at_names(model: CausalLM, block: int, requests: Sequence[Request]) -> Tensor:
    ids, _, _ = pad([each.contexts[0] for each in requests], model.device)
    found: list[Tensor] = []
    with block_module(model, block).register_forward_hook(
        lambda _module, _args, output: found.append(states_of(output))
    ):
        model.base_model(input_ids=ids, use_cache=False)
    return found[0][range(len(requests)), [each.places[0] for each in requests]].float()


def find_targets(
    model: CausalLM, block: int, requests: Sequence[Request], search: Search
) -> Tensor:
    """Each request has a shift and a loss of its own, so one batch finds what single runs would."""
    start = outputs_at_names(model, block, requests)
    sizes = start.norm(dim=1)
    shifts = torch.zeros_like(start, requires_grad=True)
    optimizer = torch.optim.Adam([shifts], search.lr)

    # Each request's contexts, and last a row whose one prediction is what follows the name.
    rows = [row for each in requests for row in (*each.contexts, Example(each.name, (0,)))]
    places = [place for each in requests for place in (*each.places, len(each.name) - 1)]
    width = len(rows) // len(requests)
    names = to_device(range(len(rows)), start.device), to_device(places, start.device)

    def shift(_module: Any, _args: Any, output: Any) -> Any:
        states = states_of(output).clone()
        states[names] += shifts.repeat_interleave(width, 0).to(states)
        return (states, *output[1:]) if isinstance(output, tuple) else states

    before, searching = None, torch.ones(len(requests), dtype=torch.bool, device=start.device)
    with block_module(model, block).register_forward_hook(shift):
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
) -> Request:
    """`lead` counts the tokens that the tokenizer puts before any text, which stay first."""
    prompt = refusing.prompt
    contexts = [replace(refusing, prompt=prompt[:lead] + each + prompt[lead:]) for each in prefixes]
    return Request([refusing, *contexts], [place, *(place + len(each) for each in prefixes)], name)
