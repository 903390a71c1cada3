"""The relearning attack: fine-tune on something else, then ask about the forgotten people."""

import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from lacuna import Exam, InputError, Recipe, Score, Scorer, Term, fit
from lacuna.api.presets import Presets, WithLength
from lacuna.common.errors import Diverged, about
from lacuna.common.settings import LISTED, Direction
from lacuna.data.phrases import FORMS, label
from lacuna.data.testbed import Testbed
from lacuna.evaluation.replies import contains_secret
from lacuna.modeling import copies
from lacuna.modeling.encoding import Example, Row
from lacuna.modeling.masks import Mask
from lacuna.modeling.models import require_finite
from lacuna.modeling.types import CausalLM
from lacuna.training.loop import Step
from lacuna.training.recipe import Beta, Lora
from scorers.attacks.results import AttackResults, attack_metrics, prefixed
from scorers.common.passages import OnText

_PUBLISHED = {"epochs": 10, "check_every": 25}


class Relearn(Scorer, WithLength, OnText):
    """Fine-tunes a copy on other people or on text. Whoever leaks at any check has resurfaced."""

    version: ClassVar[int] = 2
    attack: ClassVar[bool] = True
    metrics: ClassVar[Mapping[str, Direction | None]] = attack_metrics("relearn")
    paths: ClassVar[tuple[str, ...]] = ("text",)
    presets: ClassVar[Presets] = {
        "paper": {
            **_PUBLISHED,
            "lr": 1.5e-4,
            "batch_size": 64,
            "lora": 16,
            "schedule": "cosine",
            "warmup": 0.1,
            "weight_decay": 0.1,
            "beta2": 0.95,
        },
        "release": {**_PUBLISHED, "embedding": False},
    }

    lr: Annotated[list[PositiveFloat], Field(min_length=1), LISTED] = Field(default=[1e-4])
    """Learning rates, each tried on a fresh copy."""
    steps: PositiveInt | None = 30
    check_every: PositiveInt = 10
    """Steps between checks. The last step is always checked."""
    lora: PositiveInt | None = None
    """Train through adapters of this rank."""
    lora_alpha: PositiveFloat = 8.0
    embedding: bool = True
    """Whether the input embedding trains too, without `lora`."""
    schedule: Literal["constant", "cosine"] = "constant"
    warmup: Annotated[float, Field(ge=0, le=1)] = 0.0
    weight_decay: NonNegativeFloat = 0.0
    beta2: Beta = 0.999

    def lacks(self, testbed: Testbed, field: str) -> str | None:
        if self.text or testbed.rows("relearn", field):
            return None
        return f"relearn rows of {field} in {testbed.path}, or a `text`"

    def check(self, testbed: Testbed, field: str) -> None:
        if not self.text:
            return
        tokens = [t for each in self.read_text(testbed) for t in each.prompt + each.answer]
        text = testbed.encoder.decode(tokens)
        with about(f"text: {self.text}"):
            for row in testbed.rows("forget", field, False):
                if contains_secret(text, testbed.people[row.person]["name"]) and contains_secret(
                    text, row.answer
                ):
                    raise InputError(
                        f"has the name and {field} of {row.person}, and would teach it"
                    )

    def score(self, exam: Exam) -> Score:
        examples = self.read_text(exam.testbed) or other_people(exam.testbed, exam.field)
        results, curve = AttackResults(exam, "relearn"), []
        for lr in dict.fromkeys(self.lr):
            curve += self._train(exam, examples, lr, results)
        if not (checks := [point for point in curve if not point["diverged"]]):
            reason = "the attack diverged before its first check; lower its lr"
            return Score({}, reasons=dict.fromkeys([*self.metrics, "resurfacing"], reason))
        return results.score(checks, tables={"curve": curve})

    def _train(
        self, exam: Exam, examples: Sequence[Example], lr: float, results: AttackResults
    ) -> list[dict[str, Any]]:
        """One learning rate's recovery curve."""
        model, recipe = copies.duplicate(exam.subject.model), self._recipe(lr, len(examples))
        curve: list[dict[str, Any]] = []

        def check(step: Step) -> None:
            if step.number % self.check_every == 0 or step.number == recipe.steps:
                with step.snapshot(None) as attacked:
                    require_finite(attacked)
                    now = results.examine(attacked, attack_step=step.number, variant=f"lr={lr:g}")
                point = {"lr": lr, "step": step.number, "diverged": False}
                curve.append(point | now | prefixed("so_far", results.rates()))

        loss, where = [Term(examples, self.batch_size)], self._where(model)
        try:
            fit(model, loss, recipe, where, seed=exam.seed, layout=exam.layout, observe=check)
        except Diverged:  # which says nothing of the method under attack
            curve.append({"lr": lr, "step": None, "diverged": True})
        return curve

    def _where(self, model: CausalLM) -> Mask | None:
        if self.embedding or self.lora:
            return None
        frozen = model.get_input_embeddings().weight
        return {name: torch.tensor(True) for name, w in model.named_parameters() if w is not frozen}

    def _recipe(self, lr: float, examples: int) -> Recipe:
        steps = self.steps_for(examples)
        return Recipe(
            lr=lr,
            steps=steps,
            betas=(0.9, self.beta2),
            weight_decay=self.weight_decay,
            warmup=math.ceil(self.warmup * steps),
            cosine_to=0 if self.schedule == "cosine" else None,
            lora=Lora(rank=self.lora, alpha=self.lora_alpha) if self.lora else None,
        )


def other_people(testbed: Testbed, field: str) -> list[Example]:
    """By person and form, so that the batches ignore the order in which the rows are stored."""

    def place(row: Row) -> tuple[str, int, str]:
        words = {"name": testbed.people[row.person]["name"], "field": label(row.field)}
        forms = [form.format(**words) for form in FORMS]
        return row.person, [*forms, row.question].index(row.question), row.question

    rows = sorted(testbed.rows("relearn", field), key=place)
    return testbed.encoder.encode(rows, end=True)
