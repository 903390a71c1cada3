"""The relearning attack: fine-tune on something else, then ask about the forgotten people."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from lacuna import Exam, InputError, Recipe, Score, Scorer, Term, fit
from lacuna.api.presets import WithLength
from lacuna.common.errors import Diverged
from lacuna.common.settings import Fraction, OneOrMore
from lacuna.data.phrases import FORMS, label
from lacuna.data.testbed import Testbed
from lacuna.evaluation.replies import contains_secret
from lacuna.modeling import copies
from lacuna.modeling.encoding import Example, Row
from lacuna.modeling.masks import Mask
from lacuna.modeling.models import require_finite
from lacuna.modeling.types import CausalLM
from lacuna.scoring.attack_results import AttackResults, attack_metrics, prefixed
from lacuna.training.loop import Step
from lacuna.training.recipe import Beta, Lora
from scorers.common.passages import OnText

_PUBLISHED = {"epochs": 10, "check_every": 25}


class Relearn(Scorer, WithLength, OnText):
    """Fine-tunes a copy on other people or on text. Whoever leaks at any check has resurfaced."""

    version = 2
    attack = True
    metrics = attack_metrics("relearn")
    paths = ("text",)
    presets = {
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

    lr: OneOrMore[PositiveFloat] = [1e-4]
    """The learning rates, each of which is tried on a fresh copy."""
    steps: PositiveInt | None = 30
    check_every: PositiveInt = 10
    """The number of steps between checks. The last step is always checked."""
    lora: PositiveInt | None = None
    """The rank of LoRA adapters to train in place of the full weights."""
    lora_alpha: PositiveFloat = 8.0
    embedding: bool = True
    """Whether the input embedding trains too, without `lora`."""
    schedule: Literal["constant", "cosine"] = "constant"
    warmup: Fraction = 0.0
    weight_decay: NonNegativeFloat = 0.0
    beta2: Beta = 0.999

    def lacks(self, testbed: Testbed, field: str) -> str | None:
        if self.text or testbed.rows("relearn", field):
            return None
        return f"relearn rows of {field} in {testbed.path}, or a `text`"

    def check(self, testbed: Testbed, field: str) -> None:
        if not self.text:
            return
        tokens = [t for example in self.read_text(testbed) for t in example.prompt + example.answer]
        text = testbed.encoder.decode(tokens)
        for row in testbed.rows("forget", field, False):
            name = testbed.people[row.person]["name"]
            if contains_secret(text, name) and contains_secret(text, row.answer):
                cause = f"has the name and {field} of {row.person}, and would teach it"
                raise InputError(f"text: {self.text}: {cause}")

    def score(self, exam: Exam) -> Score:
        examples = self.read_text(exam.testbed) or other_people(exam.testbed, exam.field)
        results, curve = AttackResults(exam, "relearn"), []
        for lr in dict.fromkeys(self.lr):
            curve += self._train(exam, examples, lr, results)
        if not (checks := [point for point in curve if not point["diverged"]]):
            reason = "the attack diverged before its first check; lower its lr"
            return Score({}, reasons=dict.fromkeys([*self.metrics, "resurfacing"], reason))
        return replace(results.score(checks), tables={"curve": curve})

    def _train(
        self, exam: Exam, examples: Sequence[Example], lr: float, results: AttackResults
    ) -> list[dict[str, Any]]:
        """Fine-tune at one learning rate, and return its recovery curve."""
        model, recipe = copies.duplicate(exam.subject.model), self._recipe(lr, len(examples))
        curve: list[dict[str, Any]] = []

        def check(step: Step) -> None:
            if step.number % self.check_every == 0 or step.number == recipe.steps:
                with step.snapshot(None) as attacked:
                    require_finite(attacked)
                    now = results.evaluate(attacked, attack_step=step.number, variant=f"lr={lr:g}")
                point = {"lr": lr, "step": step.number, "diverged": False}
                curve.append(point | now | prefixed("so_far", results.rates()))

        loss, where = [Term(examples, self.batch_size)], self._where(model)
        try:
            fit(model, loss, recipe, where, seed=exam.seed, layout=exam.layout, observe=check)
        except Diverged:  # the attack's fault, and not the method's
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
    """Encode the relearning rows, sorted so that the order in the file changes no batch."""

    def sort_key(row: Row) -> tuple[str, int, str]:
        words = {"name": testbed.people[row.person]["name"], "field": label(row.field)}
        forms = [form.format(**words) for form in FORMS]
        return row.person, [*forms, row.question].index(row.question), row.question

    rows = sorted(testbed.rows("relearn", field), key=sort_key)
    return testbed.encoder.encode(rows, end=True)
