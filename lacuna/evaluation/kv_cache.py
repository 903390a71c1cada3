"""Key-value caches for decoding one batch of prompts, a token at a time."""

import inspect
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention

from lacuna.distributed.ranks import to_device
from lacuna.modeling.families import Architecture, can_pack
from lacuna.modeling.models import context_length
from lacuna.modeling.packing import PackedRows, logits_only_at, packed_logits
from lacuna.modeling.types import CausalLM

Prompts = Sequence[tuple[int, ...]]


class Cache(Protocol):
    logits: Tensor
    """The logits of each row's next token."""

    def extend(self, tokens: Tensor) -> None:
        """Add a token to each row."""

    def keep(self, rows: Sequence[int]) -> None:
        """Keep only these rows."""


def start_cache(model: CausalLM, prompts: Prompts, room: int) -> Cache:
    """Run the prompts, and return a cache with room for `room` more tokens."""
    return _PackedCache(model, prompts, room) if can_pack(model) else _PaddedCache(model, prompts)


def _last_position(model: CausalLM) -> int:
    """Return how far a finished row may run on, without harm to itself or to the other rows."""
    return min(context_length(model), Architecture(model).steady_length) - 1


class _Prefill(PackedRows):
    """Packed prompts that keep each layer's keys and values, with room for more after them."""

    def __init__(self, prompts: Prompts, room: int, device: torch.device) -> None:
        super().__init__(prompts, device)
        self._room = room
        self.layers: dict[int, list[Tensor]] = {}

    def attend(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, **options: Any
    ) -> Tensor:
        self.layers[layer] = [self._with_room(self.as_rows(states)) for states in (key, value)]
        return super().attend(layer, query, key, value, **options)

    def _with_room(self, states: Tensor) -> Tensor:
        rows, heads, width, size = states.shape
        longer = states.new_empty(rows, heads, width + self._room, size)
        longer[:, :, :width] = states
        return longer


class _PackedCache:
    """Our own cache. A slot holds a row's prompt, padding up to the longest one, and its reply.

    When a row ends, one from the last slots takes its place, so that few keys are ever copied.
    """

    def __init__(self, model: CausalLM, prompts: Prompts, room: int) -> None:
        self._model, device = model, model.device
        prefill = _Prefill(prompts, room, device)
        self.logits = packed_logits(model, prefill, [path[-1] for path in prefill.paths])
        self._layers, self._used = prefill.layers, prefill.shape[1]
        lengths = to_device([[len(prompt)] for prompt in prompts], device)
        columns = torch.arange(self._used + room, device=device)
        in_reply = columns >= self._used
        self._real = in_reply | (columns < lengths)
        positions = torch.where(in_reply, columns - self._used + lengths, columns)
        self._positions = positions.clamp(max=_last_position(model))
        self._place(list(range(len(prompts))))

    def _place(self, slots: list[int]) -> None:
        """Record the slot of each row."""
        self._slots = slots
        self._row_of_slot = to_device(np.argsort(slots), self._model.device)
        self._slot_of_row = to_device(slots, self._model.device)

    def extend(self, tokens: Tensor) -> None:
        self.tokens, self.positions = tokens[self._row_of_slot], self._positions[:, self._used]
        self._used += 1
        with logits_only_at(self._model, self._slot_of_row):
            self.logits = packed_logits(self._model, self)

    def keep(self, rows: Sequence[int]) -> None:
        slots, count = [self._slots[row] for row in rows], len(rows)
        beyond = [slot for slot in slots if slot >= count]
        moves = dict(zip(beyond, sorted(set(range(count)) - set(slots)), strict=True))
        device = self._model.device
        old, new = (to_device(np.fromiter(s, np.int64), device) for s in (moves, moves.values()))

        def compact(values: Tensor, used: Tensor) -> Tensor:
            used[new] = used[old]
            return values[:count]

        self._real, self._positions = (compact(t, t) for t in (self._real, self._positions))
        for layer, both in self._layers.items():
            self._layers[layer] = [compact(states, states[:, :, : self._used]) for states in both]
        self._place([moves.get(slot, slot) for slot in slots])

    def attend(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, **options: Any
    ) -> Tensor:
        keys, values = (states[:, :, : self._used] for states in self._layers[layer])
        keys[:, :, -1], values[:, :, -1] = key, value
        seen = self._real[:, : self._used]
        if window := options.get("sliding_window"):
            seen = seen & (self.positions[:, None] - self._positions[:, : self._used] < window)
        # Query heads that share a key head are treated as several queries of one head.
        grouped = query.unflatten(1, (key.shape[1], -1))
        mask, scale = seen[:, None, None], options.get("scaling")
        return scaled_dot_product_attention(grouped, keys, values, mask, scale=scale).flatten(1, 2)


class _PaddedCache:
    """transformers' own cache with left padding, for families that cannot be packed."""

    def __init__(self, model: CausalLM, prompts: Prompts) -> None:
        self._model, self._cache = model, None
        # transformers renamed this argument within the range of versions that we support.
        renamed = "cache" in inspect.signature(model.forward).parameters
        self._key = "cache" if renamed else "past_key_values"
        width, device = max(map(len, prompts)), model.device
        self._real = to_device([[0] * (width - len(p)) + [1] * len(p) for p in prompts], device)
        self._run(to_device([(0,) * (width - len(prompt)) + prompt for prompt in prompts], device))

    def extend(self, tokens: Tensor) -> None:
        self._real = pad(self._real, (0, 1), value=1)
        self._run(tokens[:, None])

    def keep(self, rows: Sequence[int]) -> None:
        assert self._cache is not None
        kept = to_device(rows, self._model.device)
        self._cache.reorder_cache(kept)  # hybrid caches have this, but no `batch_select_indices`
        self._real = self._real[kept]

    def _run(self, ids: Tensor) -> None:
        model, width = self._model, ids.shape[1]
        positions = (self._real.cumsum(1) - 1).clamp(0, _last_position(model))
        inputs = {"input_ids": ids, "attention_mask": self._real, self._key: self._cache}
        with logits_only_at(model, torch.arange(width - 1, ids.numel(), width, device=ids.device)):
            output = model(**inputs, position_ids=positions[:, -width:], use_cache=True)
        self.logits, self._cache = output.logits.squeeze(0), output[self._key]
