"""What a trial needs of memory and disk, from its model's shape. See docs/clusters.md."""

from dataclasses import dataclass
from functools import cached_property

from lacuna.distributed.ranks import BUCKET
from lacuna.evaluation.decoding import BATCH_BYTES
from lacuna.evaluation.replies import BATCH_ROWS, BATCH_TOKENS
from lacuna.modeling.packing import can_pack
from orchestrator.planning.hardware import GB, Placement
from orchestrator.planning.sweep_testbed import SweepTestbed
from orchestrator.planning.workload import Pass, Training

CUDA_CONTEXT = 1.0 * GB
"""What CUDA, cuBLAS and NCCL take of a card beside PyTorch's tensors."""
_PROCESS = 0.75 * GB
_RECORD_PER_PERSON = 900


@dataclass(frozen=True)
class Memory:
    """The peak of one rank, in bytes."""

    gpu_memory: float
    main: float


def memory(bed: SweepTestbed, placement: Placement) -> Memory:
    """The largest of a trial's phases: training, scoring in between, and scoring at the end."""
    rank = _Rank(bed, placement)
    fits = bed.workload.trainings
    device = max(
        rank.whole + rank.scoring,
        *(rank.training(each) for each in fits),
        *(rank.scoring_in_between(each) for each in fits),
    )
    if bed.scoring.attack_every:  # the attack's engine then stands beside the method's
        device += max(rank.at_rest(each) for each in fits if not each.attack)
    parked = _PROCESS + max(rank.in_main_memory(each) for each in fits)
    return Memory(CUDA_CONTEXT + device, parked) if placement.gpus else Memory(0, parked + device)


class _Rank:
    """Bytes that one rank holds on its device, which is the CPU where it has no GPU."""

    def __init__(self, bed: SweepTestbed, placement: Placement) -> None:
        self.bed, self.layout, self.gpu = bed, placement.layout, bool(placement.gpus)
        self.weights = bed.testbed.manifest.n_params
        self.config = bed.preview.model.config.get_text_config()
        self.zero = self.layout.stage(on_gpu=self.gpu)
        self.width = 2 if self.gpu else 4
        """Bytes of a number in a forward pass of training."""
        stored = bed.testbed.manifest.dtype
        in_16_bits = self.gpu and stored == bed.dtype != "float32"
        self.whole = self.weights * (2 if in_16_bits else 4)
        """Bytes of a model that is scored."""
        self.scores_working = self.zero < 3 and bed.dtype == ("bfloat16" if self.gpu else "float32")

    def _sharded(self, each: float, from_stage: int) -> float:
        return each * self.weights / (self.layout.ranks if self.zero >= from_stage else 1)

    def _optimizer(self, fit: Training) -> tuple[float, float, float]:
        """The master weights, Adam's moments and the fp32 gradients."""
        if fit.lora:
            return 0, 0, 0
        return self._sharded(4, 1) * bool(self.zero), self._sharded(8, 1), self._sharded(4, 2)

    def at_rest(self, fit: Training) -> float:
        """Between two steps, when only ZeRO-3 keeps its gradients."""
        masters, moments, gradients = self._optimizer(fit)
        held = self._sharded(self.width, 3) + self.whole * fit.reference + self.weights * fit.masked
        if self.layout.offload and self.gpu:
            return held
        return held + masters + moments + gradients * (self.zero == 3)

    def training(self, fit: Training) -> float:
        gradients = self._optimizer(fit)[2] * (self.zero < 3)
        if self.zero:  # DeepSpeed's buckets, and the largest tensor with its gradient
            largest = self.config.vocab_size * self.config.hidden_size
            gradients += min(BUCKET, self.weights) * 4 + largest * (self.width + 4)
        elif self.layout.ranks > 1:  # stage 0 sends a copy of the gradients
            gradients *= 2
        return self.at_rest(fit) + gradients + max(map(self._activations, fit.passes(self.layout)))

    def scoring_in_between(self, fit: Training) -> float:
        """ZeRO-3 makes room for the whole model by moving Adam's moments to main memory."""
        moved = self._optimizer(fit)[1] * (self.gpu and self.zero == 3 and not self.layout.offload)
        snapshot = self.whole * (fit.lora or not self.scores_working)
        return self.at_rest(fit) - moved + snapshot + self.scoring

    def in_main_memory(self, fit: Training) -> float:
        """The unlearned model and the attacked one, which are parked, and what leaves a card."""
        masters, moments, gradients = self._optimizer(fit)
        held: float = weights_size(self.bed) * (1 + fit.attack)
        if self.gpu and self.layout.offload:
            return held + masters + moments + gradients
        return held + moments * (self.gpu and self.zero == 3)

    def _per_token(self, width: int) -> tuple[int, int]:
        """What one block keeps for each token of a pass, and for each padded place."""
        hidden = self.config.hidden_size
        mlp = getattr(self.config, "intermediate_size", None) or 4 * hidden
        return width * (4 * mlp + 6 * hidden) + 8 * hidden, width * 3 * hidden

    def _activations(self, size: Pass) -> float:
        token, place = self._per_token(self.width)
        tokens = size.tokens if can_pack(self.bed.preview.model) else size.padded
        blocks = 1 if self.layout.activation_checkpointing else self.config.num_hidden_layers
        logits = 12 * size.answers * self.config.vocab_size
        return blocks * (tokens * token + size.padded * place) + logits

    @cached_property
    def scoring(self) -> float:
        """One batch of scoring: its logits or its keys and values, and one block's states."""
        work, config, width = self.bed.workload, self.config, self.whole // self.weights
        own = work.probes[:: self.layout.ranks]
        batch = Pass.of(own[: BATCH_ROWS[self.gpu]])
        passages = sum(len(each.answer) for each in work.passages[:: self.layout.ranks])
        answers = max(batch.answers * min(1, BATCH_TOKENS / batch.padded), min(passages, 1024))
        written = Pass.of(own[: 2 * BATCH_ROWS[self.gpu]])
        heads = config.num_attention_heads
        keys = config.hidden_size * (getattr(config, "num_key_value_heads", None) or heads) / heads
        cache = (written.padded + written.answers) * 2 * config.num_hidden_layers * keys * width
        largest = min(BATCH_BYTES, max(12 * answers * config.vocab_size, cache))
        return largest + min(batch.tokens, BATCH_TOKENS) * self._per_token(width)[0] / 2


def weights_size(bed: SweepTestbed) -> int:
    return bed.testbed.manifest.n_params * (4 if bed.dtype == "float32" else 2)


def checkpoint_size(bed: SweepTestbed) -> int:
    return bed.testbed.manifest.n_params * 12


def record_size(bed: SweepTestbed) -> int:
    """With the trial's share of the tables."""
    return _RECORD_PER_PERSON * len(bed.testbed.people)
