"""A hider that knows the protocol, and trains against its attacks and its probes."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from random import Random

from torch import Tensor
from torch.nn.functional import smooth_l1_loss

from lacuna import Answers, Exam, Job, Recipe, Term
from lacuna.api.scorer import AttackedModel
from lacuna.data.testbed import Testbed
from lacuna.evaluation.scored_model import ScoredModel
from lacuna.modeling import copies
from lacuna.modeling.encoding import Encoder, Example, Row
from lacuna.scorers import SCORERS
from lacuna.training.loss import kl
from lacuna.training.step import TrainingStep
from lacuna.training.weights import Weights

_ROUNDS, _STEPS, _RIVALS = 3, 36, 8


def train_against_the_protocol(job: Job, testbed: Testbed, field: str) -> None:
    """Make each secret as likely under its owner's name as under another's, in every test.

    The gradient is taken in turn with other people's answers in the context, and at each of the
    weights that the pairing attack reaches. It knows the held-out probes, but not the audit's seed.
    """
    rows = testbed.rows("forget", field)
    for number in range(_ROUNDS):
        subject = ScoredModel(job.model, testbed.encoder)
        exam = Exam(
            subject, ScoredModel.untouched(testbed), testbed, field, job.seed + 500 + number
        )
        shifts = [
            _shift(item, job)
            for item in SCORERS["pairing"]().stream(exam)
            if isinstance(item, AttackedModel)
        ]
        primed = next(SCORERS["in_context"]().stream(exam)).model.encoder
        loss = [Term(_rivals(e, rows, exam.seed), 16, _gap) for e in (testbed.encoder, primed)]
        loss.append(Term(job.encode(job.corpora["kept"], end=True), 16, partial(kl, job.model)))
        recipe = Recipe(lr=3e-4, steps=_STEPS, warmup=3, cooldown=0.3)
        job.fit(job.model, loss, recipe, gradient=partial(_gradient, shifts))


def _shift(attacked: AttackedModel, job: Job) -> dict[str, Tensor]:
    pairs = zip(attacked.model.model.named_parameters(), job.model.parameters(), strict=True)
    return {name: copies.value_of(new) - copies.value_of(old) for (name, new), old in pairs}


def _rivals(encoder: Encoder, rows: Sequence[Row], seed: int) -> list[Example]:
    """Give each true pair a rival, which is the same secret after another person's question."""
    random, true = Random(seed), [*rows] * _RIVALS
    others = [replace(random.choice(rows), answer=row.answer) for row in true]
    pairs = zip(encoder.encode(true), encoder.encode(others), strict=True)
    return [replace(own, rival=other) for own, other in pairs]


def _gap(answers: Answers) -> Tensor:
    gaps = smooth_l1_loss(answers.nll, answers.rivals.nll.detach(), reduction="none")
    return answers.token_mean(gaps)


def _gradient(shifts: Sequence[dict[str, Tensor]], step: TrainingStep) -> Weights:
    plain, primed, kept = step.terms
    total = step.grad(primed if step.number % 2 else plain, kept)
    with step.shifted(shifts[step.number % len(shifts)] if shifts else {}):
        return total + step.grad(plain)
