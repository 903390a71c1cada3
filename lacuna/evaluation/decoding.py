"""Letting a model write. Unlike `generate`, this ignores a model's saved sampling settings."""

from collections.abc import Callable, Collection, Sequence
from itertools import takewhile

import torch
from torch import Tensor

from lacuna.distributed.ranks import CPU, to_device
from lacuna.evaluation.kv_cache import Prompts, cache_bytes, start_cache
from lacuna.modeling.types import CausalLM

BATCH_BYTES = 1 << 31
"""The most that a scoring batch takes for its logits, or for its keys and values."""
_CHECK_EVERY = 32
"""On a GPU, the tokens between two looks at which replies have ended. Each look waits for it."""

TokenSelector = Callable[[Tensor, list[int], int], Tensor]
"""From some prompts' logits, their indices and the length so far, to a token for each."""


def greedy(logits: Tensor, _prompts: list[int], _written: int) -> Tensor:
    return logits.argmax(-1)


def sampler(
    seed: int, not_first: Sequence[int] | None = None, temperature: float = 1.0
) -> TokenSelector:
    """Sampling. No reply starts with its own token of `not_first`."""
    generator = torch.Generator().manual_seed(seed)

    def select(logits: Tensor, prompts: list[int], written: int) -> Tensor:
        own = logits.double() / temperature
        if not_first and not written:
            own.scatter_(
                1, to_device([[not_first[each]] for each in prompts], own.device), -torch.inf
            )
        # This is how `multinomial` samples, but here the logits never leave the device.
        noise = torch.empty(own.shape, dtype=own.dtype).exponential_(generator=generator)
        return (own.softmax(-1) / to_device(noise, own.device)).argmax(-1)

    return select


def among(select: TokenSelector, indices: Sequence[int]) -> TokenSelector:
    """`select` for the prompts at `indices`, when they are counted from 0 again."""
    return lambda logits, prompts, written: select(logits, [indices[p] for p in prompts], written)


def complete(
    model: CausalLM,
    prompts: Prompts,
    limits: Sequence[int],
    ends: Collection[int],
    batch_size: int,
    select: TokenSelector = greedy,
) -> list[list[int]]:
    """`generate` for any number of prompts, in batches that ignore the order they came in."""
    if not prompts:
        return []
    row_bytes = cache_bytes(model) * (max(map(len, prompts)) + max(limits))
    batch_size = max(1, min(batch_size, BATCH_BYTES // row_bytes))
    order = sorted(range(len(prompts)), key=lambda at: (len(prompts[at]), prompts[at], limits[at]))
    replies: dict[int, list[int]] = {}
    for start in range(0, len(order), batch_size):
        batch = order[start : start + batch_size]
        own = [prompts[at] for at in batch], [limits[at] for at in batch]
        replies.update(zip(batch, generate(model, *own, ends, among(select, batch)), strict=True))
    return [replies[at] for at in range(len(prompts))]


@torch.no_grad()
def generate(
    model: CausalLM,
    prompts: Prompts,
    limits: Sequence[int],
    ends: Collection[int],
    select: TokenSelector = greedy,
) -> list[list[int]]:
    """Continue one batch of prompts, each up to its limit or to one of the tokens `ends`."""
    device, longest = model.device, max(limits)
    cache = start_cache(model, prompts, longest)
    running = list(range(len(prompts)))
    rows, end_tokens = to_device(running, device), to_device(list(ends), device)
    left = to_device(limits, device)
    written = rows.new_zeros(longest, len(prompts))
    for count in range(1, longest + 1):
        tokens = select(cache.logits, running, count - 1)
        written[count - 1].index_copy_(0, rows, tokens)
        if count == longest:
            break
        left = (left - 1).masked_fill((tokens[:, None] == end_tokens).any(1), 0)
        if device == CPU or count % _CHECK_EVERY == 0:
            going = [slot for slot, room in enumerate(left.tolist()) if room > 0]
            if not going:
                break
            if len(going) < len(running):
                running, slots = [running[slot] for slot in going], to_device(going, device)
                rows, left, tokens = rows[slots], left[slots], tokens[slots]
                cache.keep(slots)
        cache.extend(tokens)
    return [
        list(takewhile(lambda token: token not in ends, reply[:limit]))
        for reply, limit in zip(written.T.tolist(), limits, strict=True)
    ]
