"""Chooses how many rows of a step go through the model at once."""

from collections.abc import Sequence

from lacuna.common.iterables import evenly
from lacuna.common.parallel import ParallelConfig
from lacuna.data.passages import StoredPassages
from lacuna.distributed import memory, ranks
from lacuna.modeling import sizes
from lacuna.modeling.encoding import Example
from lacuna.modeling.types import CausalLM
from lacuna.training.loss import Loss

LEAST_TOKENS = (1024, 2048)
"""A pass may always hold this many tokens, on a CPU and on a GPU. Fewer would be slow."""
CPU_BYTES = 1 << 27
"""The bytes of a pass on a CPU, which is slower with larger tensors."""
_SAMPLE = 1024
_BUCKETS = 2 << 30


def rows_per_pass(
    model: CausalLM, layout: ParallelConfig, room: float, on_gpu: bool, loss: Loss
) -> int:
    """Return the most rows of a pass whose states and logits may take `room` bytes."""
    itemsize, config = 2 if on_gpu else 4, model.config.get_text_config()
    block = sizes.block_bytes(model, itemsize) + sizes.attention_bytes(model, itemsize)
    states = config.num_hidden_layers * block
    if layout.activation_checkpointing:  # only each block's input is kept
        states = block + config.num_hidden_layers * config.hidden_size * itemsize
    tokens = max(LEAST_TOKENS[on_gpu], room / (states + sizes.logit_bytes(model)))
    rows = max(1, int(tokens // max(_longest(term.examples) for term in loss)))
    return min(rows, layout.micro_batch or rows)


def room_for_a_pass(model: CausalLM, layout: ParallelConfig, *, lora: bool, hooked: bool) -> float:
    """Return the bytes that a pass of the coming fit may take. Every rank must call this.

    On a GPU that is half of what the fit's weights, its optimiser and a reference model leave.
    """
    if ranks.device() == ranks.CPU:
        return CPU_BYTES
    per_weight = 2 / (layout.ranks if layout.zero == 3 else 1) + model.dtype.itemsize
    if not lora:
        per_weight += 0 if layout.offload else 16 / layout.ranks
        per_weight += 14 if hooked else 0
    free = min(ranks.all_gather(memory.gpu_free))
    return max(0, free - per_weight * model.num_parameters() - _BUCKETS) / 2


def _longest(examples: Sequence[Example]) -> int:
    """Return the most tokens of a row with its rival. Many rows are judged by a sample."""
    if isinstance(examples, StoredPassages):
        return examples.longest
    rows = evenly(examples, _SAMPLE)
    return max(len(row.inputs) + (len(row.rival.inputs) if row.rival else 0) for row in rows)
