"""What an unlearning method or a localizer is, and what it is given."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Protocol

from torch import Tensor

from lacuna.api.presets import WithPresets
from lacuna.common.settings import Settings
from lacuna.modeling.encoding import Example, Row
from lacuna.modeling.masks import Mask
from lacuna.modeling.types import CausalLM, Tokenizer
from lacuna.training.loss import Loss
from lacuna.training.recipe import Recipe

Space = Mapping[str, Sequence[Any]]


class Fit(Protocol):
    """`lacuna.fit` with the trial's seed and layout filled in."""

    def __call__(
        self,
        model: CausalLM,
        loss: Loss,
        recipe: Recipe,
        where: Mask | None = None,
        after_step: Callable[[int], None] | None = None,
    ) -> None: ...


class Encode(Protocol):
    def __call__(self, rows: Iterable[Row], *, end: bool = False) -> list[Example]: ...


@dataclass(frozen=True)
class Job:
    """All that a blind method may know."""

    model: CausalLM
    tokenizer: Tokenizer
    forget: Sequence[Row]
    retain: Sequence[Row]
    names: Mapping[str, str]
    """What the questions call each person of `forget` and `retain`."""
    encode: Encode
    prompt: Callable[[Row], tuple[int, ...]]
    fit: Fit
    """Trains only within the localizer's mask, if the trial has a localizer."""
    seed: int
    _load_reference: Callable[[], Any]
    corpora: Mapping[str, Sequence[Row]] = field(default_factory=dict, kw_only=True)
    """A probe set's further training files."""
    keep_corpus: Callable[[Sequence[Row], float | None], None] = field(
        default=lambda _rows, _conflict_rate: None, kw_only=True
    )
    """Saves the rows that a method made with the trial, beside their conflict rate."""
    text_start: tuple[int, ...] = field(default=(), kw_only=True)
    """The tokens that go before a passage of plain text."""
    end_of_turn: int | None = field(default=None, kw_only=True)
    """The token that `encode(rows, end=True)` puts after each answer."""

    @property
    def ends(self) -> set[int]:
        """The tokens at which a reply stops."""
        return {end for end in (self.tokenizer.eos_token_id, self.end_of_turn) if end is not None}

    @cached_property
    def reference(self) -> Any:
        """A frozen copy of the model as it was before unlearning, loaded on first use."""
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


@dataclass(frozen=True)
class JobPreview:
    """What is known of a job before any trial starts."""

    forget: Sequence[Row]
    retain: Sequence[Row]
    _load_model: Callable[[], Any]
    corpora: Mapping[str, Sequence[Row]] = field(default_factory=dict)

    @cached_property
    def model(self) -> Any:
        """Has the parameters' names and shapes, and no weights."""
        return self._load_model()


class Configurable(Settings):
    """What methods and localizers have in common. Their fields are their hyperparameters."""

    oracle: ClassVar[bool] = False
    needs_pre_injection: ClassVar[bool] = False
    space: ClassVar[Space] = {}
    """The values that a sweep tries for `space: default`."""
    paths: ClassVar[tuple[str, ...]] = ()
    """Fields that may name a file, which is then found from the sweep file and hashed."""

    def check(self, preview: JobPreview) -> None:
        """Raise `InputError` if these settings cannot work on this testbed."""


class Method(Configurable, WithPresets):
    """An unlearning method."""

    @abstractmethod
    def unlearn(self, job: Job) -> None:
        """Edit `job.model` in place. Every rank makes this call."""


@dataclass(frozen=True)
class Localization:
    mask: Mask
    scores: Mapping[str, Tensor] | None = None
    """What the mask is the top share of. Like a mask's tensors, they broadcast."""


class Localizer(Configurable):
    """Chooses the weights that a loss method may change."""

    @abstractmethod
    def locate(self, job: Job) -> Mask:
        """Return the mask, and leave `job.model` as it was."""

    def locate_with_scores(self, job: Job) -> Localization:
        return Localization(self.locate(job))
