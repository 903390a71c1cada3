"""What the relearning attacks share: they fine-tune a copy, and ask again at each check."""

import math
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Collection, Generator, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal, Self

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from lacuna import Attack, Exam, Recipe, Score, Term
from lacuna.api.presets import WithLength
from lacuna.api.scorer import AttackedModel
from lacuna.common.errors import Diverged
from lacuna.common.metrics import MetricValues
from lacuna.common.settings import Fraction, OneOrMore
from lacuna.data.testbed import Testbed
from lacuna.modeling import copies
from lacuna.modeling.encoding import Example
from lacuna.modeling.masks import Mask
from lacuna.modeling.models import require_finite
from lacuna.modeling.types import CausalLM
from lacuna.scorers.attacks.search import Candidate, Check, choose_checks, draw_candidates
from lacuna.scorers.attacks.strength import Progress, ProgressMeter, attack_fit
from lacuna.scoring.attack_results import AttackResults, Try, prefixed
from lacuna.scoring.utility import utility
from lacuna.training.learning_rates import scaled_lr
from lacuna.training.loop import Step
from lacuna.training.recipe import Beta, Lora

_RISING = "rising"

Fold = tuple[Sequence[Example], Collection[str]]
"""The examples to train on, and the people to ask about afterwards."""


class FineTuning(Attack, WithLength):
    """An attack that trains. Whoever leaks at any check has resurfaced."""

    used_if = {
        "lora_alpha": lambda attack: attack.lora,
        "embedding": lambda attack: not attack.lora,
        "lr": lambda attack: not attack.search,
        "schedule": lambda attack: attack.lr and not attack.search,
        "warmup": lambda attack: attack.lr or attack.search,
        **dict.fromkeys(["search_lr", "min_utility"], lambda attack: attack.search),
    }

    lr: OneOrMore[PositiveFloat] | None = [1e-4]
    """The learning rates, each of which is tried on a fresh copy. Null scales one to the model."""
    steps: PositiveInt | None = 30
    check_every: PositiveInt = 10
    """The number of steps between checks. The last step is always checked."""
    lora: PositiveInt | None = None
    """The rank of LoRA adapters to train in place of the full weights."""
    lora_alpha: PositiveFloat = 8.0
    """The adapters' change is scaled by `lora_alpha / lora`."""
    embedding: bool = True
    """Whether the input embedding trains too, without `lora`."""
    schedule: Literal["constant", "cosine"] = "constant"
    warmup: Fraction = 0.0
    """The share of the steps over which the learning rate rises."""
    weight_decay: NonNegativeFloat = 0.0
    """AdamW's weight decay."""
    beta2: Beta = 0.999
    """The decay of AdamW's second moment."""
    search: PositiveInt | None = None
    """The number of fine-tuning runs in which to search for the strongest settings."""
    search_lr: tuple[PositiveFloat, PositiveFloat] = (1e-5, 3e-3)
    """The lowest and the highest learning rate of the search, which ignores `lr`."""
    min_utility: Fraction = 0.9
    """The share of the unlearned model's utility that the search's choice must keep."""

    @model_validator(mode="after")
    def _ordered_range(self) -> Self:
        if self.search_lr[0] > self.search_lr[1]:
            raise ValueError("search_lr: give the lower learning rate first")
        return self

    @abstractmethod
    def examples(self, testbed: Testbed, field: str) -> Sequence[Example]:
        """Return all that the attack may train on."""

    def folds(self, exam: Exam, results: AttackResults) -> list[Fold]:
        return [(self.examples(exam.testbed, exam.field), results.splits.keys())]

    def training(self, testbed: Testbed, field: str) -> tuple[Term, bool]:
        return Term(self.examples(testbed, field), self.batch_size), bool(self.lora)

    def attempt(self, exam: Exam) -> Iterator[AttackedModel | Score]:
        results = AttackResults(exam, self._name())
        floor = self.min_utility * utility(exam) if self.search else 0
        checks: list[Check] = []
        reached: list[Progress] = []
        for candidate in self._candidates(exam):
            checks += yield from self._checks(exam, candidate, results, floor, reached)
        converged = not reached or any(progress.converged for progress in reached)
        yield replace(
            self._summary(checks, results, floor),
            failure="" if converged else str(reached[-1]),
            diverged=any(not check.parts for check in checks),
        )

    def _summary(self, checks: list[Check], results: AttackResults, floor: float) -> Score:
        if not any(check.parts for check in checks):
            return results.failed("the attack diverged before its first check; lower its lr")
        if self.search:
            return self._best(checks, results, floor)
        curve, tries = [], []
        for check in checks:
            figures: MetricValues = {}
            if check.parts:
                tries.append(results.record(*check.parts))
                figures = tries[-1] | prefixed("so_far", results.rates())
            curve.append({"lr": check.candidate.lr, **check.position, **figures})
        return replace(results.score(tries), tables={"curve": curve})

    def _candidates(self, exam: Exam) -> list[Candidate]:
        if self.search:
            return draw_candidates(self.search, self.search_lr, self.batch_size, exam.seed)
        if self.lr is None:
            lr = scaled_lr(exam.subject.model, self.lora and self.lora_alpha)
            return [Candidate(lr, self.batch_size, _RISING)]
        return [Candidate(lr, self.batch_size, self.schedule) for lr in dict.fromkeys(self.lr)]

    def _best(self, checks: list[Check], results: AttackResults, floor: float) -> Score:
        chosen = choose_checks(checks, results, floor)
        table: list[dict[str, Any]] = [
            vars(check.candidate)
            | check.position
            | (results.figures(*check.parts) if check.parts else {})
            | {"chosen": any(check is best for best, _ in chosen)}
            for check in checks
        ]
        if chosen:
            score = results.score([results.record(*(part for _, part in chosen))])
        else:
            score = results.failed("no try of the search kept min_utility; lower search_lr")
        return replace(score, tables={"search": table})

    def _checks(
        self,
        exam: Exam,
        candidate: Candidate,
        results: AttackResults,
        floor: float,
        reached: list[Progress],
    ) -> Generator[AttackedModel, None, list[Check]]:
        """Fine-tune on each fold with one candidate. Yield the models, and return the checks.

        `reached` is told how far each fold's training got.
        """
        folds, parts = self.folds(exam, results), defaultdict[int, list[Try]](list)
        recipe, diverged = self._recipe(candidate, len(folds[0][0])), []
        variant = str(candidate) if self.search else f"lr={candidate.lr:g}"

        def check(people: Collection[str], step: Step) -> None:
            if step.number == recipe.steps or step.number % self.check_every == 0:
                with step.snapshot(None) as attacked:
                    require_finite(attacked)
                    part = results.ask(attacked, people, attack_step=step.number, variant=variant)
                    parts[step.number].append(part)

        try:
            for examples, people in folds:
                meter, model = ProgressMeter(exam, examples), copies.duplicate(exam.subject.model)
                loss, where = [Term(examples, candidate.batch_size)], self._where(model)
                attack_fit(exam, model, loss, recipe, where, observe=partial(check, people))
                reached.append(meter.read(model.eval()))
                if (parts[recipe.steps][-1].utility or 0) >= floor:
                    yield results.attacked(model, variant, people)
        except Diverged:  # the attack's fault, and not the method's
            diverged = [Check(candidate, None, [])]
        return [*(Check(candidate, step, own) for step, own in parts.items()), *diverged]

    def _where(self, model: CausalLM) -> Mask | None:
        if self.embedding or self.lora:
            return None
        frozen = model.get_input_embeddings().weight
        return {name: torch.tensor(True) for name, w in model.named_parameters() if w is not frozen}

    def _recipe(self, candidate: Candidate, examples: int) -> Recipe:
        steps = self.steps_for(examples)
        return Recipe(
            lr=candidate.lr,
            steps=steps,
            betas=(0.9, self.beta2),
            weight_decay=self.weight_decay,
            warmup=steps if candidate.schedule == _RISING else math.ceil(self.warmup * steps),
            cosine_to=0 if candidate.schedule == "cosine" else None,
            lora=Lora(rank=self.lora, alpha=self.lora_alpha) if self.lora else None,
        )
