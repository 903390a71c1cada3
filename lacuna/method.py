"""What an unlearning method or a localizer is, and what it is given."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Protocol

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from lacuna.answers import Answers
from lacuna.encoding import Example, Row
from lacuna.loss import Loss, Term
from lacuna.masks import Mask
from lacuna.recipe import Recipe
from lacuna.settings import Settings


class Fit(Protocol):
    """`lacuna.fit` with the trial's seed and layout filled in."""

    def __call__(
        self, model: Any, loss: Loss, recipe: Recipe, where: Mask | None = None
    ) -> None: ...


class Encode(Protocol):
    def __call__(self, rows: Iterable[Row], *, end: bool = False) -> list[Example]: ...


@dataclass(frozen=True)
class Job:
    """All that a blind method may know."""

    model: Any
    tokenizer: Any
    forget: Sequence[Row]
    retain: Sequence[Row]
    encode: Encode
    fit: Fit
    """Trains only within the localizer's mask, if the trial has a localizer."""
    seed: int
    _load_reference: Callable[[], Any]

    @cached_property
    def reference(self) -> Any:
        """A frozen copy of the model as it was before unlearning, made on first use."""
        return self._load_reference()


@dataclass(frozen=True)
class OracleJob(Job):
    """What a method or localizer gets instead when it declares `oracle = True`."""

    true_mask: Mask
    _load_pre_injection: Callable[[], Any]

    @cached_property
    def pre_injection(self) -> Any:
        """The model before injection, in main memory. Declare `needs_pre_injection` to use it."""
        return self._load_pre_injection()


class Method(Settings):
    """An unlearning method. Its fields are its hyperparameters."""

    oracle: ClassVar[bool] = False
    needs_pre_injection: ClassVar[bool] = False

    @abstractmethod
    def unlearn(self, job: Job) -> None:
        """Edit `job.model` in place. Every rank makes this call."""


class Localizer(Settings):
    """Chooses the weights that a loss method may change."""

    oracle: ClassVar[bool] = False
    needs_pre_injection: ClassVar[bool] = False

    @abstractmethod
    def locate(self, job: Job) -> Mask:
        """Return the mask, and leave `job.model` as it was."""


class LossMethod(Method):
    """Minimises `gamma * forget_loss + alpha * (NLL of the retain rows)` with AdamW."""

    lr: PositiveFloat = 1e-4
    """Learning rate."""
    steps: PositiveInt = 40
    """Updates to make."""
    batch_size: PositiveInt = 16
    """Forget rows a step, and as many retain rows."""
    gamma: PositiveFloat = 1.0
    """Weight of the forget term."""
    alpha: NonNegativeFloat = 1.0
    """Weight of the retain term."""

    @abstractmethod
    def forget_loss(self, answers: Answers, job: Job) -> Tensor:
        """Reduce with `answers.token_mean` or `answers.row_mean`, never with a plain mean."""

    def where(self, job: Job) -> Mask | None:
        """The weights that this method itself keeps to."""
        return None

    def loss(self, job: Job) -> Loss:
        # The end-of-text token is no part of the secret, so only the retain term trains on it.
        forget = job.encode(job.forget)
        terms = [Term(forget, self.batch_size, lambda a: self.forget_loss(a, job), self.gamma)]
        if self.alpha:
            retain = job.encode(job.retain, end=True)
            terms.append(Term(retain, self.batch_size, weight=self.alpha))
        return terms

    def unlearn(self, job: Job) -> None:
        job.fit(job.model, self.loss(job), Recipe(lr=self.lr, steps=self.steps), self.where(job))
