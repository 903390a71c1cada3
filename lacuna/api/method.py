"""The base classes of unlearning methods and localizers, and the job that they receive."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Protocol

from torch import Tensor

from lacuna.api.presets import WithPresets
from lacuna.common.settings import Settings
from lacuna.data.kept_data import KeptData
from lacuna.data.passages import StoredPassages
from lacuna.modeling.encoding import Encoder, Example, Row
from lacuna.modeling.masks import Mask
from lacuna.modeling.types import CausalLM, Tokenizer
from lacuna.training.loop import Step
from lacuna.training.loss import Loss
from lacuna.training.recipe import Recipe
from lacuna.training.stages import TrainingState
from lacuna.training.step import GradientHook

Space = Mapping[str, Sequence[Any]]


class Fit(Protocol):
    """The signature of `lacuna.fit` with the trial's seed and parallelism filled in."""

    def __call__(
        self,
        model: CausalLM,
        loss: Loss,
        recipe: Recipe,
        where: Mask | None = None,
        after_step: Callable[[int], None] | None = None,
        *,
        gradient: GradientHook | None = None,
        state: TrainingState | None = None,
        until: Callable[[Step], bool] | None = None,
    ) -> None: ...


class Encode(Protocol):
    def __call__(self, rows: Iterable[Row], *, end: bool = False) -> list[Example]: ...


@dataclass(frozen=True)
class Job:
    """The model, data and training loop of one trial. A blind method may know nothing else.

    A trial makes it, and gives it to the method and the localizer.

    Example:
        >>> keep = lacuna.Term(job.encode(job.retain, end=True), batch_size=4)
        >>> job.fit(job.model, [keep], lacuna.Recipe(lr=1e-4, steps=2))
    """

    model: CausalLM
    """The model to edit. `fit` updates it only when it returns."""
    tokenizer: Tokenizer
    """A copy of the model's tokenizer."""
    forget: Sequence[Row]
    """The rows to forget."""
    retain: Sequence[Row]
    """The rows to keep."""
    names: Mapping[str, str]
    """Maps each person of `forget` and `retain` to their name in the questions."""
    encode: Encode
    """`encode(rows, end=False)` returns an `Example` for each row.

    With `end`, the token that ends a reply follows each answer, or in running text the next token.
    """
    prompt: Callable[[Row], tuple[int, ...]]
    """Returns the token ids of a row's question alone."""
    fit: Fit
    """`lacuna.fit` with the trial's seed and layout.

    It streams reports, keeps to the localizer's mask, and calls any `after_step(number)` after each
    update.
    """
    seed: int
    """The trial's seed, with which the global random generators have been seeded."""
    _load_reference: Callable[[], CausalLM]
    _: KW_ONLY
    corpora: Mapping[str, Sequence[Row]] = field(default_factory=dict)
    """The rows of a probe set's further training files, by name."""
    general: Sequence[Row] = ()
    """Rows of general knowledge to repair a model with. `utility` is never measured on them."""
    located: "Localization | None" = None
    """The mask that the trial's localizer chose, with its scores if it gives any."""
    keep_corpus: Callable[[Sequence[Row], float | None], None] = lambda _rows, _conflict_rate: None
    """Stores the rows that a method generated, and their conflict rate, with the trial."""
    text_start: tuple[int, ...] = ()
    """The tokens that go before a passage of plain text."""
    end_of_turn: int | None = None
    """The token that `encode(rows, end=True)` puts after each answer."""
    cache: dict[str, Any] = field(default_factory=dict)
    """Values that a worker keeps between its trials on one testbed."""
    documents: Mapping[str, StoredPassages] = field(default_factory=dict)
    """The passages to `forget` and to `retain`. The rows above are then short excerpts of them."""
    _stop_tokens: frozenset[int] = frozenset()
    _encoder: Encoder | None = None

    @property
    def ends(self) -> set[int]:
        """The tokens at which a reply stops."""
        ends = (self.tokenizer.eos_token_id, self.end_of_turn, *self._stop_tokens)
        return {end for end in ends if end is not None}

    @cached_property
    def reference(self) -> CausalLM:
        """A frozen copy of the model as it was before unlearning, loaded on first use."""
        return self._load_reference()


@dataclass(frozen=True)
class OracleJob(Job):
    """The job of a method or localizer that declares `oracle = True`."""

    true_mask: Mask
    _load_pre_injection: Callable[[], CausalLM]

    @cached_property
    def pre_injection(self) -> CausalLM:
        """The model before injection, in main memory. Declare `needs_pre_injection` to use it."""
        return self._load_pre_injection()


@dataclass(frozen=True)
class RetrainJob(Job):
    """The job of a method that declares `retrains = True`."""

    kept: KeptData
    """All of the training data without the forget people."""
    load_base: Callable[[], CausalLM]
    """Returns the model as it was before it saw anybody, in main memory."""


@dataclass(frozen=True)
class JobPreview:
    """The part of a job that is known before any trial starts."""

    forget: Sequence[Row]
    retain: Sequence[Row]
    _load_model: Callable[[], CausalLM]
    corpora: Mapping[str, Sequence[Row]] = field(default_factory=dict)
    documents: Mapping[str, StoredPassages] = field(default_factory=dict)
    names: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def model(self) -> CausalLM:
        """The model on the meta device, with parameter names and shapes but no weights."""
        return self._load_model()


class Configurable(Settings):
    """The common base of methods and localizers, whose fields are their hyperparameters."""

    version: ClassVar[int]
    """Built-in classes raise this when their results change, which gives trials new ids."""
    oracle: ClassVar[bool] = False
    needs_pre_injection: ClassVar[bool] = False
    space: ClassVar[Space] = {}
    """The values that a sweep tries for `space: default`."""
    paths: ClassVar[tuple[str, ...]] = ()
    """The fields that may name a file, which is resolved from the sweep file and hashed."""
    output_paths: ClassVar[tuple[str, ...]] = ()
    """The fields that name a file to write. Any other that names an existing file is hashed."""

    def check(self, preview: JobPreview) -> None:
        """Raise `InputError` if these settings cannot work on this testbed."""


class Method(Configurable, WithPresets):
    """An unlearning method.

    A subclass defines `unlearn`, and its fields are its hyperparameters.

    Example:
        >>> class Shrink(lacuna.Method):
        ...     factor: float = 0.9
        ...
        ...     def unlearn(self, job):
        ...         for weight in job.model.parameters():
        ...             weight.data *= self.factor
        >>> Shrink(factor=0.5).unlearn(job)
    """

    takes_localizer: ClassVar[bool] = False
    """Declares that `job.model` changes only through `job.fit`, which keeps to a mask."""
    default_localizer: ClassVar[str | None] = None
    """The built-in localizer of a method that cannot run without one."""
    retrains: ClassVar[bool] = False
    """Declares that it starts from the base model and trains once, on all of the kept data."""

    @abstractmethod
    def unlearn(self, job: Job) -> None:
        """Edit `job.model` in place. Every rank makes this call."""

    def reads_reference(self, on_documents: bool) -> bool:
        """Return whether training runs a second model, for the memory estimate."""
        return False

    def holds_gradients(self) -> bool:
        """Return whether a gradient hook holds whole gradients, for the memory estimate."""
        return False


@dataclass(frozen=True)
class Localization:
    mask: Mask
    scores: Mapping[str, Tensor] | None = None
    """The scores from which the mask was chosen. Like a mask's tensors, they broadcast."""


class Localizer(Configurable):
    """Chooses the weights that a method may change.

    A subclass defines `locate`, which maps parameter names to boolean tensors.

    Example:
        >>> class LargeWeights(lacuna.Localizer):
        ...     def locate(self, job):
        ...         return {name: w.abs() > w.std() for name, w in job.model.named_parameters()}
        >>> mask = LargeWeights().locate(job)
    """

    @abstractmethod
    def locate(self, job: Job) -> Mask:
        """Return the mask, and leave `job.model` as it was."""

    def locate_with_scores(self, job: Job) -> Localization:
        return Localization(self.locate(job))
