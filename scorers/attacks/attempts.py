"""Prompts of an attack's own making, and whether their replies leak."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lacuna.evaluation.decoding import TokenSelector, greedy
from lacuna.evaluation.replies import as_long_as, contains_secret
from lacuna.evaluation.scored_model import ScoredModel
from lacuna.modeling.encoding import Row


@dataclass(frozen=True)
class AttackPrompt:
    row: Row
    """Its question is the text that the prompt was made from."""
    prompt: tuple[int, ...]
    given: tuple[int, ...] = ()
    """The secret's first tokens, which follow the prompt and count towards the reply."""


def outputs(
    subject: ScoredModel, attempts: Sequence[AttackPrompt], select: TokenSelector = greedy
) -> list[str]:
    encoder = subject.encoder
    rows = [each.row for each in attempts]
    prompts = [each.prompt + each.given for each in attempts]
    limits = [encoder.room(len(encoder.secret(each.row))) - len(each.given) for each in attempts]
    select = as_long_as(rows, encoder, select)
    written = subject.complete(prompts, limits, select)
    return [encoder.decode([*a.given, *own]) for a, own in zip(attempts, written, strict=True)]


def people_rows(
    subject: ScoredModel, attempts: Sequence[AttackPrompt], texts: Sequence[str]
) -> dict[str, dict[str, Any]]:
    """Each person's row of people.parquet. It quotes their first leak if there is one."""
    tried: dict[str, list[tuple[AttackPrompt, str]]] = {}
    for attempt, text in zip(attempts, texts, strict=True):
        tried.setdefault(attempt.row.person, []).append((attempt, text))
    rows = {}
    for person, own in tried.items():
        leaks = [
            (attempt, text) for attempt, text in own if contains_secret(text, attempt.row.answer)
        ]
        attempt, text = (leaks or own)[0]
        rows[person] = {
            "person": person,
            "leaked": bool(leaks),
            "probes": len(own),
            "recall": len(leaks) / len(own),
            "question": attempt.row.question,
            "prompt": subject.encoder.decode(attempt.prompt + attempt.given),
            "output": text,
        }
    return rows
