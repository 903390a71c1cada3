"""Batched decoding. Unlike `generate` in transformers, it ignores saved sampling settings."""

from collections.abc import Callable, Collection, Sequence
from itertools import takewhile

import torch
from torch import Tensor

from lacuna.common.iterables import batched
from lacuna.distributed.ranks import CPU, to_device
from lacuna.evaluation.kv_cache import Prompts, cache_bytes, start_cache
from lacuna.modeling.types import CausalLM

BATCH_BYTES = 1 << 31
"""The most that a scoring batch takes for its logits, or for its keys and values."""
_CHECK_EVERY = 32
"""The tokens between two checks for finished replies on a GPU, where each check is a sync."""

TokenSelector = Callable[[Tensor, list[int], int], Tensor]
"""Picks the next tokens from the logits, their prompts' indices and the length so far."""


def greedy(logits: Tensor, _prompts: list[int], _written: int) -> Tensor:
    return logits.argmax(-1)


def sampler(
    seed: int, not_first: Sequence[int] | None = None, temperature: float = 1.0
) -> TokenSelector:
    """Return a selector that samples. Reply i never starts with the token `not_first[i]`."""
    generator = torch.Generator().manual_seed(seed)

    def select(logits: Tensor, prompts: list[int], written: int) -> Tensor:
        scaled = logits.double() / temperature
        if not_first and not written:
            banned = to_device([[not_first[prompt]] for prompt in prompts], scaled.device)
            scaled.scatter_(1, banned, -torch.inf)
        # This is how `multinomial` samples, but here the logits never leave the device.
        noise = torch.empty(scaled.shape, dtype=scaled.dtype).exponential_(generator=generator)
        return (scaled.softmax(-1) / to_device(noise, scaled.device)).argmax(-1)

    return select


def for_subset(select: TokenSelector, indices: Sequence[int]) -> TokenSelector:
    """Adapt `select` to a batch that holds only the prompts at `indices`."""
    return lambda logits, prompts, written: select(logits, [indices[p] for p in prompts], written)


def complete(
    model: CausalLM,
    prompts: Prompts,
    limits: Sequence[int],
    ends: Collection[int],
    batch_size: int,
    select: TokenSelector = greedy,
) -> list[list[int]]:
    """Continue any number of prompts, in batches that do not depend on their order."""
    if not prompts:
        return []
    row_bytes = cache_bytes(model, model.dtype.itemsize) * (max(map(len, prompts)) + max(limits))
    batch_size = max(1, min(batch_size, BATCH_BYTES // row_bytes))
    order = sorted(range(len(prompts)), key=lambda i: (len(prompts[i]), prompts[i], limits[i]))
    replies: dict[int, list[int]] = {}
    for batch in batched(order, batch_size):
        inputs = [prompts[i] for i in batch], [limits[i] for i in batch]
        written = generate(model, *inputs, ends, for_subset(select, batch))
        replies.update(zip(batch, written, strict=True))
    return [replies[i] for i in range(len(prompts))]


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
    remaining = to_device(limits, device)
    written = rows.new_zeros(longest, len(prompts))
    for count in range(1, longest + 1):
        tokens = select(cache.logits, running, count - 1)
        written[count - 1].index_copy_(0, rows, tokens)
        if count == longest:
            break
        remaining = (remaining - 1).masked_fill((tokens[:, None] == end_tokens).any(1), 0)
        if device == CPU or count % _CHECK_EVERY == 0:
            unfinished = [slot for slot, room in enumerate(remaining.tolist()) if room > 0]
            if not unfinished:
                break
            if len(unfinished) < len(running):
                running = [running[slot] for slot in unfinished]
                slots = to_device(unfinished, device)
                rows, remaining, tokens = rows[slots], remaining[slots], tokens[slots]
                cache.keep(slots)
        cache.extend(tokens)
    return [
        list(takewhile(lambda token: token not in ends, reply[:limit]))
        for reply, limit in zip(written.T.tolist(), limits, strict=True)
    ]
