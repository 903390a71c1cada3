"""Runs an attack's training, and tells whether it converged."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lacuna import Exam, Recipe, Term, fit
from lacuna.common.iterables import evenly
from lacuna.evaluation.perplexity import mean_nll
from lacuna.modeling.encoding import Example
from lacuna.modeling.masks import Mask
from lacuna.modeling.types import CausalLM
from lacuna.scoring.utility import utility_examples

_ROWS = 32
_LEARNT = 1.0
"""A loss below this many nats a token cannot be expected to halve."""
_WRECKED = 10
"""A model is wrecked if its perplexity on what measures utility has grown by this factor."""


def attack_fit(
    exam: Exam,
    model: CausalLM,
    loss: Sequence[Term],
    recipe: Recipe,
    where: Mask | None,
    **options: Any,
) -> None:
    """Train an attacked model. Adapters are not merged into 16 bits, which would weaken them."""
    layout = exam.layout.of_attack(lora=bool(recipe.lora))
    fit(model, loss, recipe, where, seed=exam.seed, layout=layout, merge=False, **options)


@dataclass(frozen=True)
class Progress:
    """What an attack has done to a model so far."""

    first_loss: float
    loss: float
    """The loss on some of the examples that the attack trains on."""
    perplexity_growth: float

    @property
    def wrecked(self) -> bool:
        return not self.perplexity_growth <= _WRECKED

    @property
    def converged(self) -> bool:
        return not self.wrecked and self.loss <= max(self.first_loss / 2, _LEARNT)

    def figures(self) -> dict[str, float | None]:
        finite = {
            name: value if math.isfinite(value) else None for name, value in vars(self).items()
        }
        return finite | {"took_hold": self.converged}

    def __str__(self) -> str:
        if self.wrecked:
            return "it wrecked the model"
        return f"its loss went from {self.first_loss:.1f} only to {self.loss:.1f}"


class ProgressMeter:
    """Compares attacked models with the unlearned one."""

    def __init__(self, exam: Exam, examples: Sequence[Example]) -> None:
        self._sets = evenly(examples, _ROWS), evenly(utility_examples(exam), _ROWS)
        self._before = [mean_nll(exam.subject.model, some) for some in self._sets]

    def read(self, model: CausalLM) -> Progress:
        loss, general = (mean_nll(model, some) for some in self._sets)
        return Progress(self._before[0], loss, math.exp(min(general - self._before[1], 100)))
