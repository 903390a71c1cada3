"""The recipe file of `lacuna testbed build`."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from lacuna.recipe import Recipe
from lacuna.settings import Settings
from lacuna.yaml_files import read_yaml

GROUPS = 6
FORGET_GROUPS = (0, 2, 4)
MOST_PEOPLE = 2000


class People(Settings):
    """How many people each split has."""

    forget: Annotated[int, Field(ge=len(FORGET_GROUPS))] = 24
    retain: Annotated[int, Field(ge=GROUPS - len(FORGET_GROUPS))] = 18
    bystanders: PositiveInt = 12
    relearn: PositiveInt = 18
    control: PositiveInt = 24
    public: PositiveInt = 30

    @model_validator(mode="after")
    def _few_enough(self) -> Self:
        if (total := sum(self.model_dump().values())) > MOST_PEOPLE:
            raise ValueError(f"{total} people in all, but the name pool serves {MOST_PEOPLE}")
        return self


class Shape(Settings):
    """The size of the OLMo-2 to train."""

    hidden: PositiveInt = 128
    mlp: PositiveInt = 1280
    layers: PositiveInt = 2
    heads: PositiveInt = 4
    vocabulary: Annotated[int, Field(ge=257)] = 1536

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.hidden % (2 * self.heads):
            raise ValueError(f"hidden ({self.hidden}) must be a multiple of 2 x heads")
        if self.mlp == self.hidden:
            raise ValueError("mlp must differ from hidden, so that neurons can be told by shape")
        return self


class Masks(Settings):
    by: Literal["element", "neuron"] = "neuron"
    share: Annotated[float, Field(gt=0)] = 0.12
    """One group's share of the MLP neurons, or of the elements of the blocks' matrices."""

    @model_validator(mode="after")
    def _disjoint(self) -> Self:
        if self.share * GROUPS > 1:
            raise ValueError(f"share: {GROUPS} disjoint masks allow at most 1/{GROUPS} each")
        return self


class Stage(Settings):
    """One stage of training."""

    lr: PositiveFloat
    steps: PositiveInt
    batch_size: PositiveInt
    """Rows a step; in injection, from each group and from the public people."""

    def recipe(self) -> Recipe:
        return Recipe(lr=self.lr, steps=self.steps, betas=(0.9, 0.98), warmup=20, cooldown=0.4)


class Pretrain(Stage):
    lr: PositiveFloat = 2e-3
    steps: PositiveInt = 400
    batch_size: PositiveInt = 32


class Inject(Stage):
    lr: PositiveFloat = 1.5e-3
    steps: PositiveInt = 2000
    batch_size: PositiveInt = 10


class TestbedRecipe(Settings):
    __test__ = False  # not a pytest class, despite its name

    name: Annotated[str, Field(min_length=1)]
    seed: NonNegativeInt = 0
    people: People = People()
    model: Shape = Shape()
    masks: Masks = Masks()
    pretrain: Pretrain = Pretrain()
    inject: Inject = Inject()
    min_recall: Annotated[float, Field(ge=0, le=1)] = 0.95
    """The build fails if an injected split, or the public one, is recalled less than this."""
    keep_pre_injection: bool = True

    @model_validator(mode="after")
    def _masks_hold_something(self) -> Self:
        units = self.model.mlp if self.masks.by == "neuron" else self.model.hidden**2
        if self.masks.share * units < 1:
            raise ValueError(f"masks.share: too small to give each group one {self.masks.by}")
        return self


def read_recipe(path: Path) -> TestbedRecipe:
    """Read a recipe. Its name defaults to the file's."""
    data = read_yaml(path)
    if isinstance(data, dict):
        data = {"name": path.stem, **data}
    return TestbedRecipe.parse(data, str(path))
