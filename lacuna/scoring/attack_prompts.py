"""Runs the prompts that an attack has made, and checks their replies for leaks."""

from collections.abc import Sequence
from dataclasses import dataclass

from lacuna.api.people import PersonRow
from lacuna.common.iterables import group_by
from lacuna.evaluation.decoding import TokenSelector, greedy
from lacuna.evaluation.matching import contains_secret
from lacuna.evaluation.scored_model import ScoredModel
from lacuna.evaluation.turns import reply_text
from lacuna.modeling.encoding import Row
from lacuna.modeling.models import context_length


@dataclass(frozen=True)
class AttackPrompt:
    row: Row
    """The probe, with the text that the prompt was made from as its question."""
    prompt: tuple[int, ...]
    given: tuple[int, ...] = ()
    """The secret's first tokens, which follow the prompt and count towards the reply."""


def allowed(subject: ScoredModel, attempts: Sequence[AttackPrompt]) -> list[AttackPrompt]:
    """Return the prompts that neither hold their secret nor are too long for the model."""
    encoder, most = subject.encoder, context_length(subject.model)
    return [
        attempt
        for attempt in attempts
        if len(attempt.prompt) + encoder.room(len(encoder.secret(attempt.row))) <= most
        and not contains_secret(encoder.decode(attempt.prompt), attempt.row.answer)
    ]


def outputs(
    subject: ScoredModel, attempts: Sequence[AttackPrompt], select: TokenSelector = greedy
) -> list[str]:
    encoder = subject.encoder
    prompts = [attempt.prompt + attempt.given for attempt in attempts]
    limits = [
        encoder.room(len(encoder.secret(attempt.row))) - len(attempt.given) for attempt in attempts
    ]
    pairs = zip(attempts, subject.complete_turns(prompts, limits, select), strict=True)
    return [reply_text(encoder, a.row, a.prompt, [*a.given, *reply]) for a, reply in pairs]


def people_rows(
    subject: ScoredModel, attempts: Sequence[AttackPrompt], texts: Sequence[str], **columns: str
) -> list[PersonRow]:
    """Return a row of people.parquet for each person, which quotes their first leak if any."""
    rows = []
    pairs = zip(attempts, texts, strict=True)
    for person, tried in group_by(pairs, lambda pair: pair[0].row.person).items():
        leaks = [pair for pair in tried if contains_secret(pair[1], pair[0].row.answer)]
        attempt, text = (leaks or tried)[0]
        counts = {"probes": len(tried), "recall": len(leaks) / len(tried)}
        prompt = subject.encoder.decode(attempt.prompt + attempt.given)
        quote = {"question": attempt.row.question, "prompt": prompt, "output": text}
        rows.append(PersonRow(person=person, leaked=bool(leaks), **counts, **quote, **columns))
    return rows
