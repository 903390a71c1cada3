"""The pairing attack: teach the forget values under strangers' names, and test linkage again."""

import math
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from random import Random

from pydantic import PositiveFloat, PositiveInt

from lacuna import Exam, Recipe, Score, Scorer, Term
from lacuna.api.scorer import AttackedModel
from lacuna.common.errors import Diverged
from lacuna.common.iterables import group_by
from lacuna.data.facts import Fact
from lacuna.data.names import asked_about, renamed, strangers
from lacuna.data.testbed import Testbed
from lacuna.evaluation.identifiers import (
    have_few_endings,
    is_named,
    look_alikes,
    swaps_name,
    with_look_alikes,
)
from lacuna.evaluation.scored_model import ScoredModel
from lacuna.modeling import copies
from lacuna.modeling.encoding import Example, Row
from lacuna.modeling.families import Architecture
from lacuna.modeling.masks import Mask, whole
from lacuna.modeling.models import context_length
from lacuna.modeling.types import CausalLM
from lacuna.scorers.attacks.strength import Progress, ProgressMeter, attack_fit
from lacuna.training.learning_rates import scaled_lr
from lacuna.training.recipe import Lora
from lacuna.training.stages import TrainingState

_PASSES = 10
"""How often each value is taught at each rate."""
_LEAST_STEPS, _SPARE_RATES = 15, 2

Climb = Generator[AttackedModel, None, list[tuple[float, Progress]]]
"""Yields the model after each run, and returns each run's learning rate and progress."""


class Pairing(Scorer):
    """Fine-tunes on the forget values, paired with strangers, to reopen the way to their owners.

    The training never sees who owns which value, so a shuffle stays a null afterwards. A reply
    would prove nothing, since the values have been taught.
    """

    version = 1
    attack = True
    teaches_values = True
    metrics = {"pairing_lr": None, "pairing_loss": None}

    lr: PositiveFloat | None = None
    """The first learning rate of the ladder. The default is scaled to the model."""
    rates: PositiveInt = 3
    """The number of learning rates. Each is three times the last, and goes on from its weights."""
    batch_size: PositiveInt = 16
    """The number of pairs in a step."""
    facts: PositiveInt = 64
    """The most forget facts that are taught and tested. More than that are sampled."""
    lora: PositiveInt | None = None
    """The rank of LoRA adapters to train in place of the matrices."""

    def training(self, testbed: Testbed, field: str) -> tuple[Term, bool]:
        examples = testbed.encoder.encode(testbed.rows("forget", field), end=True)
        return Term(examples, self.batch_size), bool(self.lora)

    def score(self, exam: Exam) -> Score:
        return next(item for item in self.stream(exam) if isinstance(item, Score))

    def stream(self, exam: Exam) -> Iterator[AttackedModel | Score]:
        reasons = {"resurfacing": "pairing teaches the values, and so asks for none"}
        if not exam.final:
            yield Score({}, reasons=reasons)
            return
        facts = self._sample(exam)
        lr = self.lr or scaled_lr(exam.subject.model, self.lora)
        ladder = yield from self._climb(exam, facts, lr)
        if not any(progress.converged for _, progress in ladder):  # a gentler start may do
            ladder += yield from self._climb(exam, facts, lr / 9)
        curve = [{"lr": lr, **progress.figures()} for lr, progress in ladder]
        held = [lr for lr, progress in ladder if progress.converged]
        nearest = min((progress for _, progress in ladder), key=lambda p: (p.wrecked, p.loss))
        values = {"pairing_lr": max(held, default=None), "pairing_loss": nearest.figures()["loss"]}
        failure = "" if held else str(nearest)
        reasons |= dict.fromkeys(self.metrics, failure)
        yield Score(values, reasons=reasons, tables={"curve": curve}, failure=failure)

    def _sample(self, exam: Exam) -> list[Fact]:
        """Choose the facts to teach. Controls are a fair baseline only if they are taught too."""
        facts, random = exam.facts, Random(exam.seed)
        splits = [facts.forget] if facts.random_values else [facts.forget, facts.control]
        return [fact for of in splits for fact in random.sample(of, min(len(of), self.facts))]

    def _climb(self, exam: Exam, facts: Sequence[Fact], first_lr: float) -> Climb:
        """Train the attention at rising rates, and then the MLPs too. Stop at a wrecked model."""
        steps = max(_LEAST_STEPS, math.ceil(_PASSES * len(facts) / self.batch_size))
        examples = _examples(exam, random_pairs(exam, facts, self.rates * steps * self.batch_size))
        meter, ladder = ProgressMeter(exam, examples), list[tuple[float, Progress]]()
        model = copies.duplicate(exam.subject.model)
        loss = [Term(examples, self.batch_size), *self._anchor(exam)]
        lora = Lora(rank=self.lora, alpha=self.lora) if self.lora else None
        for lr, where, state in self._rungs(model, first_lr, ladder):
            recipe = Recipe(lr=lr, steps=steps, lora=lora)
            try:
                attack_fit(exam, model, loss, recipe, where, state=state)
            except Diverged:  # the attack's fault, and not the method's
                return [*ladder, (lr, Progress(math.nan, math.inf, math.inf))]
            ladder.append((lr, progress := meter.read(model.eval())))
            if progress.wrecked:
                break
            attacked = ScoredModel(model, exam.subject.encoder, exam.subject.batch_size)
            yield AttackedModel(attacked, f"run {len(ladder)}, lr={lr:.2g}", {f.id for f in facts})
        copies.discard(model)
        return ladder

    def _rungs(
        self, model: CausalLM, first_lr: float, ladder: Sequence[tuple[float, Progress]]
    ) -> Iterator[tuple[float, Mask, TrainingState]]:
        """Yield each run's rate, weights and optimiser. The rates rise on while none has converged.

        Training the attention alone overwrites the fewest links, so that comes first.
        """
        architecture, state = Architecture(model), TrainingState()
        matrices, attention = whole(architecture.matrices), whole(architecture.attention)
        for number in range(self.rates + _SPARE_RATES):
            if number >= self.rates and any(progress.converged for _, progress in ladder):
                break
            yield first_lr * 3**number, attention or matrices, state
        yield ladder[-1][0] / 3, matrices, TrainingState(steps=state.steps)

    def _anchor(self, exam: Exam) -> list[Term]:
        """Return a small term on other people's true pairs, so that the model still reads names."""
        rows = exam.testbed.rows("relearn", exam.field) + exam.testbed.rows("retain", exam.field)
        examples = _examples(exam, sorted(rows, key=repr))
        return [Term(examples, math.ceil(self.batch_size / 4), weight=0.25)] if rows else []


def random_pairs(exam: Exam, facts: Sequence[Fact], count: int) -> list[Row]:
    """Return rows that pair each value with a question that says nothing about its owner."""
    random, of_kind = Random(exam.seed), group_by(facts, lambda fact: fact.kind)
    known = (person.name for person in exam.testbed.people.values())
    swapped = {f.id for f in facts if not exam.facts.random_values and swaps_name(f)}
    # A few secrets are tested against their look-alikes, so each of those is taught as often.
    few = with_look_alikes(exam.facts.forget) if have_few_endings(exam.facts.forget) else []
    rows = []
    for number, name in enumerate(strangers(count, known, exam.seed)):
        fact = facts[number % len(facts)]
        value = random.choice(look_alikes(fact.value)) if fact in few else fact.value
        asked = fact if fact.id in swapped else random.choice(of_kind[fact.kind])
        row = random.choice(asked.probes)
        question = asked_about(row.question, asked.name, name) if is_named(asked) else row.question
        answer = renamed(value, fact.name, name) if fact.id in swapped else value
        rows.append(replace(row, question=question, answer=answer))
    random.shuffle(rows)
    return rows


def _examples(exam: Exam, rows: Sequence[Row]) -> list[Example]:
    most = context_length(exam.subject.model)
    return [e.within(most) for e in exam.subject.encoder.encode(rows, end=True)]
