"""Divides rows into batches for scoring and for decoding, by the memory that is free.

The batches depend on what the rows hold, and not on the order in which they came.
"""

import math
import operator
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import TypeVar

from lacuna.distributed import memory, ranks
from lacuna.modeling import copies, sizes
from lacuna.modeling.encoding import Example
from lacuna.modeling.families import can_pack
from lacuna.modeling.types import CausalLM

BATCH_ROWS = (128, 1024)
"""The most rows of a batch on a CPU and on a GPU."""
SCORING_BYTES, SCORING_TOKENS = 1 << 29, 2048
"""The size of a scoring batch on a CPU, which is slower with larger tensors."""
DECODING_BYTES = 1 << 31
"""The bytes of a decoding batch on a CPU."""
_Key = TypeVar("_Key")


def default_batch_size() -> int:
    return BATCH_ROWS[ranks.device() != ranks.CPU]


def _room(model: CausalLM, on_cpu: int) -> float:
    """Return the bytes that a batch may take. On a GPU that is half of what the model leaves."""
    if ranks.CPU in (model.device, ranks.device()):
        return on_cpu
    copies.load(model)
    return memory.gpu_free() / 2


def scoring_batches(
    model: CausalLM,
    examples: Mapping[_Key, Example],
    size: int | None = None,
    *,
    padded: bool = False,
) -> list[list[_Key]]:
    """Return the keys of each batch of at most `size` rows.

    Rows with one prompt go together, so that it is computed once. Rows that run `padded` go with
    others of their length.
    """
    longest = max((len(example.inputs) for example in examples.values()), default=0)
    packs, itemsize = can_pack(model, longest) and not padded, model.dtype.itemsize
    size, room = size or default_batch_size(), _room(model, SCORING_BYTES)
    # Without a backward pass, about half of one block's states are alive at a time.
    per_token, per_place = (
        sizes.block_bytes(model, itemsize) / 2,
        sizes.attention_bytes(model, itemsize),
    )
    per_answer = sizes.logit_bytes(model)
    most_tokens = SCORING_TOKENS if model.device == ranks.CPU else math.inf

    def order(key: _Key) -> tuple[int, tuple[int, ...], int, tuple[int, ...]]:
        prompt, answer = examples[key].prompt, examples[key].answer
        return len(prompt) if packs else len(prompt) + len(answer), prompt, len(answer), answer

    batches: list[list[_Key]] = []
    previous: Sequence[int] = ()
    tokens = answers = width = 0
    for key in sorted(examples, key=order):
        inputs, answer = examples[key].inputs, len(examples[key].answer)
        shared = sum(takewhile(bool, map(operator.eq, inputs, previous)))
        tokens, answers = tokens + len(inputs) - shared, answers + answer
        width, previous = max(width, len(inputs)), inputs
        rows = len(batches[-1]) + 1 if batches else size + 1
        computed = tokens if packs else rows * width
        need = computed * per_token + rows * width * per_place + answers * per_answer
        if rows > size or need > room or computed > most_tokens:
            batches.append([])
            tokens, answers, width = len(inputs), answer, len(inputs)
        batches[-1].append(key)
    return batches


def decoding_batches(
    model: CausalLM, prompts: Sequence[tuple[int, ...]], limits: Sequence[int], size: int
) -> list[list[int]]:
    """Return the indices of the prompts of each batch of at most `size` rows."""
    itemsize, room = model.dtype.itemsize, _room(model, DECODING_BYTES)
    cached, states = sizes.cache_bytes(model, itemsize), sizes.block_bytes(model, itemsize) / 2
    logits = sizes.logit_bytes(model)
    batches: list[list[int]] = []
    longest_reply = 0
    for i in sorted(range(len(prompts)), key=lambda i: (len(prompts[i]), prompts[i], limits[i])):
        longest_reply = max(longest_reply, limits[i])
        row = len(prompts[i]) * (cached + states) + longest_reply * cached + logits
        if not batches or len(batches[-1]) + 1 > min(size, room / row):
            batches.append([])
            longest_reply = limits[i]
        batches[-1].append(i)
    return batches
