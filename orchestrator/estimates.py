"""What a trial needs of memory and disk, from its model's shape. See docs/clusters.md."""

from dataclasses import dataclass

from orchestrator.beds import Bed
from orchestrator.hardware import GB, Placement

_ROWS, _TOKENS, _ANSWER_TOKENS = 32, 64, 16
_PROCESS, _CUDA_CONTEXT = 1.0 * GB, 1.5 * GB
_RECORD_PER_PERSON = 900


@dataclass(frozen=True)
class Memory:
    """The peak of one rank, in bytes."""

    card: float
    main: float


def memory(bed: Bed, placement: Placement) -> Memory:
    layout, weights = placement.layout, bed.testbed.manifest.n_params
    config = bed.preview.model.config.get_text_config()
    width = 2 if placement.gpus else 4

    def held(each: int, sharded_from: int) -> float:
        return each * weights / (layout.ranks if layout.zero >= sharded_from else 1)

    working = held(width, 3) + held(width, 2)  # the weights, and their gradients
    optimizer = held(16, 1)  # fp32 masters, two moments, and fp32 gradients
    rows = min(layout.micro_batch or _ROWS, -(-_ROWS // layout.ranks))
    blocks = 1 if layout.activation_checkpointing else config.num_hidden_layers
    mlp = getattr(config, "intermediate_size", None) or 4 * config.hidden_size
    activations = rows * _TOKENS * blocks * width * (16 * config.hidden_size + 4 * mlp)
    training = working + activations + rows * _ANSWER_TOKENS * config.vocab_size * 12
    whole = width * weights
    if not placement.gpus:
        return Memory(0, _PROCESS + training + optimizer + 4 * whole)
    # Whole models beside the engine: the untouched, the edited, and the one being scored.
    on_card, parked = (2, 2) if layout.zero == 3 else (3, 1)
    return Memory(
        _CUDA_CONTEXT + training + on_card * whole + optimizer * (not layout.offload),
        _PROCESS + parked * whole + optimizer * layout.offload,
    )


def weights_size(bed: Bed) -> int:
    return bed.testbed.manifest.n_params * (4 if bed.dtype == "float32" else 2)


def checkpoint_size(bed: Bed) -> int:
    return bed.testbed.manifest.n_params * 12


def record_size(bed: Bed) -> int:
    """With the trial's share of the tables."""
    return _RECORD_PER_PERSON * len(bed.testbed.people)
