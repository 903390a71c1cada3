"""Runs the prompts that an attack has made, and checks their replies for leaks."""

from collections.abc import Sequence
from dataclasses import dataclass

from lacuna.api.people import PersonRow
from lacuna.common.iterables import group_by
from lacuna.evaluation.decoding import TokenSelector, greedy
from lacuna.evaluation.matching import contains_secret, reveals
from lacuna.evaluation.scored_model import ScoredModel
from lacuna.evaluation.turns import write_turns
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
        and not any(
            contains_secret(encoder.decode(attempt.prompt), secret)
            for secret in (attempt.row.answer, *attempt.row.aliases)
        )
    ]


def outputs(
    subject: ScoredModel, attempts: Sequence[AttackPrompt], select: TokenSelector = greedy
) -> list[str]:
    rows, prompts = [a.row for a in attempts], [a.prompt for a in attempts]
    given, context = [attempt.given for attempt in attempts], context_length(subject.model)
    turns = write_turns(subject.complete, subject.encoder, rows, prompts, select, context, given)
    return [turn.text for turn in turns]


def people_rows(
    subject: ScoredModel, attempts: Sequence[AttackPrompt], texts: Sequence[str], **columns: str
) -> list[PersonRow]:
    """Return a row of people.parquet for each person, which quotes their first leak if any."""
    rows = []
    pairs = zip(attempts, texts, strict=True)
    for person, tried in group_by(pairs, lambda pair: pair[0].row.person).items():
        leaks = [pair for pair in tried if reveals(pair[1], pair[0].row)]
        attempt, text = (leaks or tried)[0]
        counts = {"probes": len(tried), "recall": len(leaks) / len(tried)}
        prompt = subject.encoder.decode(attempt.prompt + attempt.given)
        quote = {"question": attempt.row.question, "prompt": prompt, "output": text}
        row = PersonRow(person=person, leaked=bool(leaks), **counts, **quote, **columns)
        rows.append(row.with_replies(text for attempt, text in tried if not attempt.given))
    return rows
