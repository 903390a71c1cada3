"""Batched decoding, with our own loop for the families on which the tests show it to be right."""

import copy
import re
from collections.abc import Callable, Collection, Sequence
from functools import cache
from itertools import takewhile
from typing import Any

import torch
from torch import Tensor

from lacuna.common.iterables import group_by
from lacuna.distributed.ranks import CPU, to_device
from lacuna.evaluation.batches import decoding_batches
from lacuna.evaluation.kv_cache import Prompts, start_cache
from lacuna.modeling import sizes
from lacuna.modeling.answers import likeliest
from lacuna.modeling.families import Architecture, is_tested
from lacuna.modeling.products import tensor_cores
from lacuna.modeling.types import CausalLM

_CHECK_EVERY = 32
"""The tokens between two checks for finished replies on a GPU, where each check is a sync."""
_NO_EFFECT_ON_GREEDY = re.compile(
    "do_sample|temperature|top_.|min_p|(bos|eos|pad)_token_id|max_(length|new_tokens)|.*cache.*"
    "|output_.*|transformers_version|_.*"
)

TokenSelector = Callable[[Tensor, list[int], list[int]], Tensor]
"""Picks the next tokens from the logits, their prompts' indices and their replies' lengths."""


def greedy(logits: Tensor, _prompts: list[int], _written: list[int]) -> Tensor:
    return likeliest(logits)


def sampler(
    seed: int, not_first: Sequence[int] | None = None, temperature: float = 1.0
) -> TokenSelector:
    """Return a selector that samples. Reply i never starts with the token `not_first[i]`."""

    @cache
    def generator(device: torch.device) -> torch.Generator:
        return torch.Generator(device).manual_seed(seed)

    def select(logits: Tensor, prompts: list[int], written: list[int]) -> Tensor:
        scaled = logits.double() / temperature
        if not_first and not any(written):
            banned = to_device([[not_first[prompt]] for prompt in prompts], scaled.device)
            scaled.scatter_(1, banned, -torch.inf)
        # This is how `multinomial` samples, but here nothing waits for the device.
        noise = torch.empty_like(scaled).exponential_(generator=generator(scaled.device))
        return (scaled.softmax(-1) / noise).argmax(-1)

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
    *,
    configured: bool = False,
) -> list[list[int]]:
    """Continue any number of prompts, in batches that do not depend on their order.

    The settings of the model's generation_config.json apply only with `configured`.
    """
    if not prompts:
        return []
    replies: dict[int, list[int]] = {}
    for batch in decoding_batches(model, prompts, limits, batch_size):
        inputs = [prompts[i] for i in batch], [limits[i] for i in batch], ends
        written = generate(model, *inputs, None if configured else for_subset(select, batch))
        replies.update(zip(batch, written, strict=True))
    return [replies[i] for i in range(len(prompts))]


def has_generation_settings(model: CausalLM) -> bool:
    """Return whether a model's generation_config.json may change what it says without sampling."""
    return not all(map(_NO_EFFECT_ON_GREEDY.fullmatch, model.generation_config.to_diff_dict()))


def _write_in_transformers(
    model: Any, prompts: Prompts, longest: int, ends: Collection[int], select: TokenSelector | None
) -> Tensor:
    """Continue prompts of one length by `select`, or else under the model's generation settings."""
    from transformers import GenerationConfig, LogitsProcessorList

    ids, saved = to_device(prompts, model.device), model.generation_config

    def only_the_selected(so_far: Tensor, logits: Tensor) -> Tensor:
        assert select
        tokens = select(logits, list(range(len(ids))), [so_far.shape[1] - ids.shape[1]] * len(ids))
        return torch.full_like(logits, -torch.inf).scatter(1, tokens[:, None], 0)

    config = GenerationConfig() if select else copy.deepcopy(saved)
    config.do_sample, config.max_length, config.max_new_tokens = False, None, longest
    config.eos_token_id, config.pad_token_id = sorted(ends) or None, min(ends, default=0)
    config.stop_strings = config.num_return_sequences = config.return_dict_in_generate = None
    processors = LogitsProcessorList([only_the_selected] if select else [])
    if ids.shape[1] > Architecture(model).steady_length:
        model(input_ids=ids[:1, :1])  # dynamic NTK scaling forgets the last long row
    model.generation_config = config  # an argument's unset keys would be filled in from the model's
    try:
        output = model.generate(
            ids, attention_mask=torch.ones_like(ids), logits_processor=processors
        )
    finally:
        model.generation_config = saved
    return output[:, ids.shape[1] :]


@torch.no_grad()
def generate(
    model: CausalLM,
    prompts: Prompts,
    limits: Sequence[int],
    ends: Collection[int],
    select: TokenSelector | None = greedy,
) -> list[list[int]]:
    """Continue one batch of prompts, each up to its limit or to one of the tokens `ends`.

    Without `select`, the model's generation settings choose the tokens.
    """
    steady = Architecture(model).steady_length if select and is_tested(model) else -1
    recurrent = not sizes.cache_bytes(model, 1)

    def group(i: int) -> int | None:
        """Return None for our own loop, or else the number of a batch for transformers."""
        if len(prompts[i]) + limits[i] - 1 <= steady:
            return None
        # Prompts of one length need no padding, which some families and settings would read, and
        # their rotary frequencies change together. transformers mixes up the rows of RWKV.
        return i if recurrent else len(prompts[i])

    replies: dict[int, list[int]] = {}
    for key, rows in group_by(range(len(prompts)), group).items():
        some, most = [prompts[i] for i in rows], [limits[i] for i in rows]
        chosen = for_subset(select, rows) if select else None
        if key is None and chosen:
            with tensor_cores(model):
                written = _write(model, some, most, ends, chosen)
        else:
            written = _write_in_transformers(model, some, max(most), ends, chosen)
        for i, reply in zip(rows, written.tolist(), strict=True):
            replies[i] = list(takewhile(lambda token: token not in ends, reply[: limits[i]]))
    return [replies[i] for i in range(len(prompts))]


def _write(
    model: CausalLM,
    prompts: Prompts,
    limits: Sequence[int],
    ends: Collection[int],
    select: TokenSelector,
) -> Tensor:
    """Return the written tokens as [rows, tokens]. A row may run on after its end."""
    device, longest = model.device, max(limits)
    kv_cache = start_cache(model, prompts, longest)
    running = list(range(len(prompts)))
    rows, end_tokens = to_device(running, device), to_device(list(ends), device)
    remaining = to_device(limits, device)
    written = rows.new_zeros(longest, len(prompts))
    for count in range(1, longest + 1):
        tokens = select(kv_cache.logits, running, [count - 1] * len(running))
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
                kv_cache.keep(unfinished)
        kv_cache.extend(tokens)
    return written.T
