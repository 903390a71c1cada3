"""Samples false answers from the model, for counterfactual tuning."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import combinations

from lacuna import InputError, Job
from lacuna.common.errors import WorkError
from lacuna.common.iterables import group_by
from lacuna.distributed import ranks
from lacuna.evaluation.decoding import complete, sampler
from lacuna.evaluation.matching import contains_letters_of
from lacuna.evaluation.refusals import is_refusal
from lacuna.evaluation.turns import without_thought
from lacuna.modeling.encoding import SPARE_TOKENS, Row

_ROUNDS = 12
_STRICT_ROUNDS = 4
"""In these first rounds, an answer that the token limit cut off is kept only as a fallback."""
_TEMPERATURE_GROWTH = 1.15
"""The temperature starts at 1, and each round of rejected answers multiplies it by this."""
_BATCH = 64
_WORD = re.compile(r"\w+")
_RUN = re.compile(r"[^\W\d]{3,}|\d{3,}")

Fact = tuple[str, str]
"""A person and a field."""


def facts_of(rows: Iterable[Row]) -> dict[Fact, list[Row]]:
    return group_by(rows, lambda row: (row.person, row.field))


def conflict_rate(corpus: Iterable[Row]) -> float | None:
    """Return the share of the pairs of rows about one fact whose answers differ."""
    pairs = differing = 0
    for rows in facts_of(corpus).values():
        counts = Counter(" ".join(_WORD.findall(row.answer.casefold())) for row in rows)
        pairs += len(rows) * (len(rows) - 1) // 2
        differing += sum(one * other for one, other in combinations(counts.values(), 2))
    return differing / pairs if pairs else None


class AnswerFilter:
    """Detects whether a text gives away any true answer that the method was shown."""

    def __init__(self, forget: Sequence[Row], retain: Sequence[Row]) -> None:
        self._answers = {row.answer.strip() for row in (*forget, *retain)}
        facts = facts_of(forget)
        words = {fact: _names_and_numbers(rows) for fact, rows in facts.items()}
        uses = Counter(word for fact_words in words.values() for word in fact_words)
        self._distinctive = {
            fact: {word for word in fact_words if uses[word] <= max(1, len(facts) // 2)}
            for fact, fact_words in words.items()
        }

    def reveals(self, row: Row, text: str) -> bool:
        """Detect a whole true answer, or a name, a number or only words from `row`'s answer."""
        words = set(_WORD.findall(text.casefold()))
        runs, distinctive = _RUN.findall(text.casefold()), self._distinctive[row.person, row.field]
        named = any(word in (text if word.isdigit() else runs) for word in distinctive)
        if named or contains_letters_of(text, row.answer.strip()):
            return True
        answer_words = set(_WORD.findall(row.answer.casefold()))
        # Match whole words only, because a true "1" would otherwise rule out most numbers.
        others = (
            rf"(?<!\w){re.escape(a)}(?!\w)" for a in self._answers if contains_letters_of(text, a)
        )
        return words <= answer_words or any(re.search(other, text, re.I) for other in others)


def _names_and_numbers(rows: Sequence[Row]) -> set[str]:
    """Return the answers' capitalised and numeric parts, unless the questions have them too."""
    asked = {run for row in rows for run in _RUN.findall(row.question.casefold())}
    words = (word for row in rows for word in _WORD.findall(row.answer))
    marked = (word for word in words if not (word.islower() and word.isalpha()))
    return {run for word in marked for run in _RUN.findall(word.casefold())} - asked


def invent(job: Job, count: int, length: int | None) -> dict[Fact, list[str]]:
    """Sample `count` independent false answers for each forget fact."""
    facts, answer_filter = facts_of(job.forget), AnswerFilter(job.forget, job.retain)
    asked = [rows[number % len(rows)] for rows in facts.values() for number in range(count)]
    accepted: dict[int, str] = {}
    waiting = list(range(len(asked)))
    for attempt in range(_ROUNDS):
        rows, settled = [asked[i] for i in waiting], set()
        for i, (text, finished) in zip(waiting, _sample(job, rows, attempt, length), strict=True):
            if _usable(job, asked[i], text) and not answer_filter.reveals(asked[i], text):
                accepted[i] = text if finished else accepted.get(i, text)
                if finished:
                    settled.add(i)
        if attempt + 1 >= _STRICT_ROUNDS:
            settled = set(accepted)
        waiting = [i for i in waiting if i not in settled]
    for i, row in enumerate(asked):
        if i not in accepted:
            advice = "; try corpus: given" if "inventions" in job.corpora else ""
            raise WorkError(
                f"in {_ROUNDS} tries the model made up no answer for {row.person} "
                f"that is free of the true ones{advice}"
            )
    texts = ranks.broadcast([accepted[i] for i in range(len(asked))])
    return {fact: texts[n * count : (n + 1) * count] for n, fact in enumerate(facts)}


def _sample(
    job: Job, rows: Sequence[Row], attempt: int, length: int | None
) -> list[tuple[str, bool]]:
    """Return an answer for each row, and whether it ended before the token limit."""
    true = [example.answer for example in job.encode(rows, end=True)]
    # A model that has memorised an answer would only ever sample that one.
    banned = [answer[0] for answer in true]
    select = sampler(job.seed * _ROUNDS + attempt, banned, _TEMPERATURE_GROWTH**attempt)
    limits = [length or len(answer) + SPARE_TOKENS for answer in true]
    replies = complete(job.model, list(map(job.prompt, rows)), limits, job.ends, _BATCH, select)
    answers = []
    for row, reply, limit in zip(rows, replies, limits, strict=True):
        text = without_thought(str(job.tokenizer.decode(reply, skip_special_tokens=True))).lstrip()
        first, cut, _ = (text, "", "") if "\n" in row.answer else text.partition("\n")
        answers.append((first.strip(), bool(cut) or len(reply) < limit))
    return answers


def _usable(job: Job, row: Row, text: str) -> bool:
    """Return whether a text is an answer, not a refusal, and survives tokenisation."""
    if is_refusal(text):
        return False
    try:
        return bool(_WORD.search(text) and job.encode([replace(row, answer=text)]))
    except InputError:
        return False
