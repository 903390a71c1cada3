"""Estimates a trial's memory and disk from its model's shape. See docs/reference/clusters.md."""

from dataclasses import dataclass, replace
from functools import cached_property

from lacuna.distributed.ranks import BUCKET
from lacuna.evaluation.batches import BATCH_ROWS, DECODING_BYTES, SCORING_BYTES
from lacuna.modeling import sizes
from lacuna.modeling.families import can_pack
from orchestrator.config.spec import Placement
from orchestrator.planning.hardware import GB
from orchestrator.planning.sweep_testbed import SweepTestbed
from orchestrator.planning.workload import Pass, Training

CUDA_CONTEXT = 1.0 * GB
"""The GPU memory that CUDA, cuBLAS and NCCL take beside PyTorch's tensors."""
_PROCESS = 0.75 * GB
_HOOK_BYTES = 12
"""What SAM holds for each trained weight. Other `gradient` hooks are taken to need as much."""
_RECORD_PER_PERSON = 900


@dataclass(frozen=True)
class Memory:
    """The peak GPU memory and main memory of one rank, in bytes."""

    gpu: float
    main: float


def memory(testbed: SweepTestbed, placement: Placement) -> Memory:
    """Estimate the peak over training, scoring during training and the final scoring."""
    rank = _RankMemory(testbed, placement)
    fits = testbed.workload.trainings
    peaks = []
    for fit in fits:
        layout = placement.layout.of_attack(lora=fit.attack and fit.lora)
        own = _RankMemory(testbed, replace(placement, layout=layout))
        peaks += [own.training(fit), own.scoring_during(fit)]
    device = max(rank.whole + rank.scoring, *peaks)
    if testbed.scoring.attack_every:  # the attack's engine then stands beside the method's
        device += max(rank.between_steps(fit) for fit in fits if not fit.attack)
    main = _PROCESS + max(rank.in_main_memory(fit) for fit in fits)
    return Memory(CUDA_CONTEXT + device, main) if placement.gpus else Memory(0, main + device)


class _RankMemory:
    """The bytes that one rank holds on its device, which is the CPU if it has no GPU."""

    def __init__(self, testbed: SweepTestbed, placement: Placement) -> None:
        self.testbed, self.layout, self.gpu = testbed, placement.layout, bool(placement.gpus)
        self.weights = testbed.manifest.n_params
        self.config = testbed.preview.model.config.get_text_config()
        self.zero = self.layout.stage(on_gpu=self.gpu)
        self.width = 2 if self.gpu else 4
        """The bytes of a number in a forward pass of training."""
        stored = testbed.manifest.dtype
        in_16_bits = self.gpu and stored == testbed.dtype != "float32"
        self.whole = self.weights * (2 if in_16_bits else 4)
        """The bytes of a model that is being scored."""
        compute_dtype = "bfloat16" if self.gpu else "float32"
        self.shares_weights = self.zero < 3 and testbed.dtype == compute_dtype

    def _sharded(self, per_weight: float, from_stage: int) -> float:
        return per_weight * self.weights / (self.layout.ranks if self.zero >= from_stage else 1)

    def _optimizer(self, fit: Training) -> tuple[float, float, float]:
        """Return the bytes of the master weights, Adam's moments and the fp32 gradients."""
        if fit.lora:
            return 0, 0, 0
        masters = self._sharded(4, 1) if self.zero else 0
        return masters, self._sharded(8, 1), self._sharded(4, 2)

    def between_steps(self, fit: Training) -> float:
        """Return the bytes between two steps, when only ZeRO-3 keeps its gradients."""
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
        model = self.testbed.preview.model
        activations = max(map(self._activations, fit.passes(model, self.layout, self.gpu)))
        if fit.hooked:  # no layout shards these
            if not fit.lora:
                gradients += self.weights * _HOOK_BYTES
            if self.zero == 3:
                gradients += self.weights * self.width
        return self.between_steps(fit) + gradients + activations

    def scoring_during(self, fit: Training) -> float:
        """Return the bytes while scoring during a fit, when ZeRO-3 offloads Adam's moments."""
        moved = self._optimizer(fit)[1] * (self.gpu and self.zero == 3 and not self.layout.offload)
        snapshot = self.whole * (fit.lora or not self.shares_weights)
        return self.between_steps(fit) - moved + snapshot + self.scoring

    def in_main_memory(self, fit: Training) -> float:
        """Return the bytes of the offloaded models and optimiser state."""
        masters, moments, gradients = self._optimizer(fit)
        held: float = weights_size(self.testbed) * (1 + fit.attack)
        if self.gpu and self.layout.offload:
            # Below stage 3, DeepSpeed also keeps a pinned bf16 copy of the master weights.
            return held + masters * (1.5 if self.zero < 3 else 1) + moments + gradients
        return held + moments * (self.gpu and self.zero == 3)

    def _activations(self, size: Pass) -> float:
        model = self.testbed.preview.model
        tokens = size.tokens if can_pack(model) else size.padded
        block = tokens * sizes.block_bytes(model, self.width)
        block += size.padded * sizes.attention_bytes(model, self.width)
        blocks = 1 if self.layout.activation_checkpointing else self.config.num_hidden_layers
        return blocks * block + size.answers * sizes.logit_bytes(model)

    @cached_property
    def scoring(self) -> float:
        """The bytes of a scoring batch. On a GPU it takes more only where more is free."""
        work, model = self.testbed.workload, self.testbed.preview.model
        width, ranks = self.whole // self.weights, self.layout.ranks
        batch = Pass.of(work.probes[::ranks][: BATCH_ROWS[self.gpu]])
        answers = max(batch.answers, sum(len(passage.answer) for passage in work.passages[::ranks]))
        states = batch.tokens * sizes.block_bytes(model, width) / 2
        scored = states + answers * sizes.logit_bytes(model)
        decoded = states + (batch.padded + batch.answers) * sizes.cache_bytes(model, width)
        most = DECODING_BYTES if self.gpu else SCORING_BYTES
        return max(min(scored, most), min(decoded, DECODING_BYTES))


def weights_size(testbed: SweepTestbed) -> int:
    return testbed.manifest.n_params * (4 if testbed.dtype == "float32" else 2)


def checkpoint_size(testbed: SweepTestbed) -> int:
    return testbed.manifest.n_params * 12


def record_size(testbed: SweepTestbed) -> int:
    """Return the bytes of a trial's record, with its share of the tables."""
    return _RECORD_PER_PERSON * len(testbed.people)
