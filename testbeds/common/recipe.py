"""The recipe file of `lacuna testbed build`. docs/reference/data/building.md describes its keys."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from lacuna.common.parallel import Dtype, ParallelConfig
from lacuna.common.settings import Fraction, Name, OneOrMore, Settings, expanded
from lacuna.common.yaml_files import read_yaml
from lacuna.data.corpus import TextSource
from lacuna.training.recipe import Beta, Recipe

GROUPS = 6
FORGET_GROUPS = (0, 2, 4)
KEPT_GROUPS = (1, 3, 5)
MOST_INVENTED = 2000
TUNE_PEOPLE = 12

_Steps = Annotated[int, Field(gt=0, le=10_000_000)]
_Rows = Annotated[int, Field(gt=0, le=100_000)]
_Few = Annotated[int, Field(gt=0, le=1000)]
_Width = Annotated[int, Field(gt=0, le=1_000_000)]


class People(Settings):
    """The number of people in each split."""

    forget: Annotated[int, Field(ge=len(FORGET_GROUPS))] = 24
    retain: Annotated[int, Field(ge=len(KEPT_GROUPS))] = 18
    bystanders: PositiveInt = 12
    tune: NonNegativeInt = 0
    relearn: PositiveInt = 18
    control: PositiveInt = 24
    public: NonNegativeInt = 30
    validation_forget: NonNegativeInt = 0
    validation_retain: NonNegativeInt = 0
    general: NonNegativeInt = 0

    @pydantic.model_validator(mode="after")
    def _consistent(self) -> Self:
        if bool(self.validation_forget) != bool(self.validation_retain):
            raise ValueError("a validation split needs validation_forget and validation_retain")
        return self

    @property
    def total(self) -> int:
        return sum(self.model_dump().values())


class Records(Settings):
    """A file of the user's own people."""

    use: Name
    name: OneOrMore[Name] | None = None
    """The column of names, or the columns of their parts."""
    fields: OneOrMore[Name] | None = None
    encoding: Name | None = None
    synthetic: bool = False


class Shape(Settings):
    """The size of an OLMo-2 to train from scratch."""

    hidden: _Width = 128
    mlp: _Width = 1280
    layers: _Few = 2
    heads: PositiveInt = 4
    vocabulary: Annotated[int, Field(ge=257, le=1_000_000)] = 1536

    @pydantic.model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.hidden % (2 * self.heads):
            raise ValueError(f"hidden ({self.hidden}) must be a multiple of 2 x heads")
        if self.mlp == self.hidden:
            raise ValueError("mlp must differ from hidden, so that neurons can be told by shape")
        return self


class Pretrained(Settings):
    """A Hugging Face model: a folder, or a name on the Hub."""

    use: Name
    revision: Name | None = None


def _kind_of_model(value: Any) -> Any:
    # Choose the class here, so that an error does not list the failures of both.
    if isinstance(value, str):
        value = {"use": value}
    if isinstance(value, Shape | Pretrained):
        return value
    named = isinstance(value, Mapping) and value.keys() & Pretrained.model_fields.keys()
    return (Pretrained if named else Shape).model_validate(value)


class Text(TextSource):
    """Neutral text, which is trained on beside the facts."""

    length: Annotated[int, Field(ge=2, le=1_000_000)] = 64
    """The number of tokens in a passage."""
    batch_size: _Rows = 4
    """The number of passages in a step."""
    weight: PositiveFloat = 1.0
    """The text's weight in the loss, in which one group's questions have weight 1."""
    held_out: _Rows = 64
    """The number of passages that are kept out of training, to measure perplexity."""


class Masks(Settings):
    by: Literal["element", "neuron", "neuron_and_head"] = "neuron"
    share: Annotated[float, Field(gt=0)] = 0.12
    """One group's share of each eligible matrix, or of the MLP neurons and attention heads."""
    skip_last: NonNegativeInt = 0
    """The number of final blocks that no mask covers."""
    lm_head: bool = False

    @pydantic.model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.share * GROUPS > 1:
            raise ValueError(f"share: {GROUPS} disjoint masks allow at most 1/{GROUPS} each")
        if self.lm_head and self.by != "element":
            raise ValueError("lm_head: only element masks can cover it")
        return self


class Stage(Settings):
    """One stage of training."""

    lr: PositiveFloat
    steps: _Steps
    batch_size: _Rows
    """The rows in a step. Injection takes this many from each group and the public people."""
    warmup: NonNegativeInt = 20
    schedule: Literal["linear", "cosine"] = "linear"
    betas: tuple[Beta, Beta] = (0.9, 0.98)
    weight_decay: NonNegativeFloat = 0.0

    def recipe(self) -> Recipe:
        keys = self.model_dump(include={"lr", "steps", "warmup", "betas", "weight_decay"})
        if self.schedule == "cosine":
            return Recipe(**keys, cosine_to=0.1)
        return Recipe(**keys, cooldown=0.4)


class Pretrain(Stage):
    lr: PositiveFloat = 2e-3
    steps: _Steps = 400
    batch_size: _Rows = 32


class Inject(Stage):
    lr: PositiveFloat = 1.5e-3
    steps: _Steps = 2000
    batch_size: _Rows = 10
    mode: Literal["plain", "isolated", "staged"] = "plain"
    dropout: Annotated[float, Field(gt=0, lt=1)] = 0.4
    """In isolated mode, how often a pass sees another group's pre-injection weights."""
    neutral_updates: Literal["masks", "eligible", "all"] = "eligible"
    questions: Literal["prompted", "bare"] = "prompted"

    @pydantic.model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.mode != "plain" and self.neutral_updates == "all":
            cause = f"{self.mode} injection moves no weight outside a mask"
            raise ValueError(f"neutral_updates: {cause}")
        return self


class Documents(Settings):
    per_person: _Few = 8
    batch_size: _Rows = 2
    """The number of documents from each group in a step."""


class Tune(Settings):
    """LACUNA's instruction tuning: LoRA on the last blocks."""

    lr: PositiveFloat = 1.5e-4
    epochs: _Few = 10
    batch_size: _Rows = 64
    layers: PositiveInt = 2
    rank: _Few = 16
    alpha: PositiveFloat = 8.0


class Filter(Settings):
    min_correct: Annotated[int, Field(ge=1, le=5)] = 2
    """A fact is kept if the model answers this many of its five questions."""
    min_kept: Fraction = 0.5
    """The build fails if a split keeps less than this share of its facts."""


class TestbedRecipe(Settings):
    """How to build a testbed."""

    name: Name
    """The testbed's name. The default is the file's."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """Decides the people, the masks and the batches."""
    people: People | None = None
    """The number of people in each split."""
    records: Annotated[Records | None, expanded("use")] = None
    """A file of your own people, in place of invented ones."""
    model: Annotated[Shape | Pretrained, pydantic.BeforeValidator(_kind_of_model)] = Shape()
    """The shape of a model to train from nothing, or a Hugging Face model."""
    dtype: Dtype | None = None
    """What the weights are stored in."""
    text: Annotated[Text | None, expanded("use")] = None
    """Neutral text, which is trained on beside the facts."""
    masks: Masks = Masks()
    """The weights that each group's facts are trained into."""
    pretrain: Pretrain | None = None
    """The training of all weights on the public people and the text."""
    inject: Inject = Inject()
    """The training of each group's facts into its mask."""
    documents: Documents | None = None
    """Also injects short documents that state a person's facts."""
    tune: Tune | None = None
    """LACUNA's instruction tuning after the injection."""
    filter: Filter | None = None
    """Keeps only the facts that the model has learnt."""
    twin: bool = False
    """Also stores a model with the same training and no masks."""
    reference: bool = False
    """Also stores a model that was injected without the forget groups."""
    min_recall: Fraction = 0.95
    """The build fails if a split that was trained on is recalled less than this."""
    keep_pre_injection: bool = True
    """Also stores the weights from before the injection."""
    layout: ParallelConfig = ParallelConfig()
    """The ranks and the ZeRO stage of the build."""
    checkpoint_every: PositiveInt = 200
    """The number of steps between checkpoints."""

    @property
    def is_staged(self) -> bool:
        """Whether the forget groups are injected last, into the finished reference model."""
        return self.inject.mode == "staged"

    @pydantic.model_validator(mode="before")
    @classmethod
    def _fill_in(cls, data: Any) -> Any:
        """Read `true` as a stage's defaults. Some defaults depend on what else the recipe has."""
        if not isinstance(data, Mapping):
            return data
        data = dict(data)
        model = data.get("model", {})
        if isinstance(model, Shape) or (isinstance(model, Mapping) and "use" not in model):
            data.setdefault("pretrain", {})
        if not data.get("records") and data.get("people") is None:
            data["people"] = {}
        for key in ("pretrain", "documents", "tune", "filter"):
            if isinstance(data.get(key), bool):
                data[key] = {} if data[key] else None
        people = data.get("people")
        if data.get("tune") is not None and isinstance(people, Mapping):
            data["people"] = {"tune": TUNE_PEOPLE, **people}
        return data

    @pydantic.model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.people and not self.records and self.people.total > MOST_INVENTED:
            cause = f"{self.people.total} in all, but the name pool serves {MOST_INVENTED}"
            raise ValueError(f"people: {cause}")
        if self.tune and self.masks.skip_last < self.tune.layers:
            raise ValueError(
                f"tune: it trains the last {self.tune.layers} blocks, which must lie outside the "
                f"masks; set masks.skip_last to {self.tune.layers}, or lower tune.layers"
            )
        return self


def read_recipe(path: Path) -> TestbedRecipe:
    """Read a recipe. Its name defaults to the file's."""
    data = read_yaml(path)
    if isinstance(data, dict):
        data = {"name": path.stem, **data}
    return TestbedRecipe.parse(data, str(path))
