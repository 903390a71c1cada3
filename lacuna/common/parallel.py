"""The settings of a job's parallelism and precision, which load without PyTorch."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from lacuna.common.settings import Settings

Dtype = Literal["bfloat16", "float16", "float32"]


class ParallelConfig(Settings):
    """How a job is spread over ranks and passes. It changes results only by rounding."""

    ranks: Annotated[int, Field(ge=1)] = 1
    """The number of processes, each with at least one core.

    They share a node if any node can hold them all.
    """
    zero: Annotated[int, Field(ge=0, le=3)] = 0
    """The ZeRO stage.

    A GPU runs 0 and 1 as stage 2, which makes the same update with less memory.
    """
    micro_batch: Annotated[int, Field(ge=1)] | None = None
    """The most rows in one forward pass of one rank. Gradients accumulate over the passes.

    By default a pass holds as many rows as the memory allows.
    """
    offload: bool = False
    """Keeps the master weights and Adam's state in main memory. It needs `zero` of 1 or more."""
    activation_checkpointing: bool = False
    """Saves memory by computing each block again in the backward pass."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.offload and not self.zero:
            raise ValueError("offload needs a ZeRO stage of at least 1; set `zero`")
        return self

    def of_attack(self, *, lora: bool) -> "ParallelConfig":
        """Return the layout in which an attack trains.

        Each rank must hold the whole model to score it, and adapters add next to nothing. So
        sharding or offloading would only slow a LoRA attack down.
        """
        return self.model_copy(update={"zero": 0, "offload": False}) if lora else self

    def stage(self, *, on_gpu: bool) -> int:
        """Return the ZeRO stage that really runs, which on a GPU is at least 2.

        In bf16, DeepSpeed's stage 0 synchronises twice for each tensor of each step, and stage 1
        holds every gradient twice. Stage 2 makes the same update without either cost.
        """
        return max(self.zero, 2) if on_gpu else self.zero
