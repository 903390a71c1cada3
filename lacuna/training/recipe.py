"""The optimiser and schedule of one fit."""

import math
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from lacuna.common.settings import Fraction, Settings

if TYPE_CHECKING:
    import torch

Beta = Annotated[float, Field(ge=0, lt=1)]


class Lora(Settings):
    """The settings for training low-rank adapters in place of the attention and MLP matrices."""

    rank: PositiveInt
    alpha: PositiveFloat
    train_a: bool = True
    """False freezes each adapter's factor A at its random start."""

    @property
    def scale(self) -> float:
        return self.alpha / self.rank


class Recipe(Settings):
    """The optimiser, learning-rate schedule and length of one fit.

    Example:
        >>> recipe = lacuna.Recipe(lr=0.1, steps=10, warmup=2)
        >>> [recipe.lr_at(step) for step in range(3)]
        [0.05, 0.1, 0.1]
    """

    lr: PositiveFloat
    """The highest learning rate."""
    steps: PositiveInt
    """The number of updates."""
    optimizer: Literal["adamw", "sgd"] = "adamw"
    """AdamW, or plain SGD without momentum."""
    betas: tuple[Beta, Beta] = (0.9, 0.999)
    """The decay of AdamW's two moments."""
    epsilon: PositiveFloat = 1e-8
    """What AdamW adds to its denominator."""
    weight_decay: NonNegativeFloat = 0.0
    """The weight decay, which keeps within any mask."""
    clip: PositiveFloat | None = 1.0
    """The largest norm of a step's gradient, after masking."""
    warmup: NonNegativeInt = 0
    """The number of steps over which the learning rate rises."""
    warmup_from_zero: bool = False
    """Whether the first step of a warm-up has a rate of 0, as in transformers' `Trainer`."""
    cooldown: Fraction = 0.0
    """The final share of the steps, over which the learning rate falls linearly to zero."""
    cosine_to: Fraction | None = None
    """After the warm-up, the learning rate falls along a cosine to this share of `lr`."""
    lora: Lora | None = None
    """Trains adapters, given as `{rank, alpha}`, and merges them at the end."""

    def lr_at(self, step: int) -> float:
        """Return the learning rate of `step`, counted from 0."""
        rising = (step + (not self.warmup_from_zero)) / self.warmup if self.warmup else 1.0
        falling = (self.steps - step) / (self.cooldown * self.steps) if self.cooldown else 1.0
        if self.cosine_to is not None and step >= self.warmup:
            wave = (1 + math.cos(math.pi * (step - self.warmup) / (self.steps - self.warmup))) / 2
            falling = min(falling, self.cosine_to + (1 - self.cosine_to) * wave)
        return self.lr * min(1.0, rising, falling)

    def make_optimizer(
        self, weights: list["torch.Tensor"], weight_decay: float
    ) -> "torch.optim.Optimizer":
        import torch  # only now, so that a recipe is checked without waiting for it

        # These are PyTorch's optimisers, because DeepSpeed's need a compiler.
        if self.optimizer == "sgd":
            return torch.optim.SGD(weights, self.lr, weight_decay=weight_decay)
        return torch.optim.AdamW(
            weights, self.lr, self.betas, self.epsilon, weight_decay, fused=True
        )
