"""Letting a model write. Unlike `generate`, this ignores a model's saved sampling settings."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from lacuna.models import on_device
from lacuna.shortcuts import logits_only_at

Choose = Callable[[Tensor, list[int], int], Tensor]
"""From the unfinished prompts' logits, their indices and the length so far, to a token each."""


def greedy(logits: Tensor, _prompts: list[int], _written: int) -> Tensor:
    return logits.argmax(-1)


def sampler(seed: int, not_first: Sequence[int] | None = None, temperature: float = 1.0) -> Choose:
    """Sampling. No reply starts with its own token of `not_first`."""
    generator = torch.Generator().manual_seed(seed)

    def choose(logits: Tensor, prompts: list[int], written: int) -> Tensor:
        own = logits.to("cpu", torch.float64) / temperature
        if not_first and not written:
            own[range(len(prompts)), [not_first[each] for each in prompts]] = -torch.inf
        return own.softmax(-1).multinomial(1, generator=generator).squeeze(1).to(logits.device)

    return choose


def complete(
    model: Any,
    prompts: Sequence[tuple[int, ...]],
    limits: Sequence[int],
    end: int,
    batch_size: int,
    choose: Choose = greedy,
) -> list[list[int]]:
    """`generate` for any number of prompts, in batches that ignore the order they came in."""
    order = sorted(range(len(prompts)), key=lambda at: (len(prompts[at]), prompts[at], limits[at]))
    replies: dict[int, list[int]] = {}
    for start in range(0, len(order), batch_size):
        batch = order[start : start + batch_size]

        def own(logits: Tensor, running: list[int], written: int, at: list[int] = batch) -> Tensor:
            return choose(logits, [at[each] for each in running], written)

        written = generate(
            model, [prompts[at] for at in batch], [limits[at] for at in batch], end, own
        )
        replies.update(zip(batch, written, strict=True))
    return [replies[at] for at in range(len(prompts))]


@torch.no_grad()
def generate(
    model: Any,
    prompts: Sequence[tuple[int, ...]],
    limits: Sequence[int],
    end: int,
    choose: Choose = greedy,
) -> list[list[int]]:
    """Continue one batch of prompts, each up to its limit or to the token `end`."""
    on_device(model)
    width = max(map(len, prompts))
    pads = [width - len(each) for each in prompts]
    ids = torch.tensor(
        [(end,) * pad + each for pad, each in zip(pads, prompts, strict=True)],
        device=model.device,
    )
    attended = torch.arange(width).ge(torch.tensor(pads)[:, None]).long().to(model.device)
    replies: list[list[int]] = [[] for _ in prompts]
    running = list(range(len(prompts)))
    # transformers renamed this argument within the range of versions that we support.
    renamed = "cache" in inspect.signature(model.forward).parameters
    cache_key, cache = "cache" if renamed else "past_key_values", None
    while True:
        real = attended[:, -ids.shape[1] :].bool()
        last = torch.zeros_like(real)
        last[:, -1] = True
        with logits_only_at(model, last, real):
            output = model(
                input_ids=ids,
                attention_mask=attended,
                position_ids=(attended.cumsum(1) - 1).clamp(min=0)[:, -ids.shape[1] :],
                use_cache=True,
                **{cache_key: cache},
            )
        chosen = choose(output.logits.squeeze(0), running, len(replies[running[0]]))
        going = []
        for slot, (index, token) in enumerate(zip(running, chosen.tolist(), strict=True)):
            if token != end:
                replies[index].append(token)
                if len(replies[index]) < limits[index]:
                    going.append(slot)
        if not going:
            return replies
        cache = output[cache_key]
        if len(going) < len(running):
            cache.batch_select_indices(torch.tensor(going, device=model.device))
        running = [running[slot] for slot in going]
        ids = chosen[going, None]
        attended = torch.nn.functional.pad(attended[going], (0, 1), value=1)
