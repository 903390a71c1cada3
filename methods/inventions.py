"""False answers that the model makes up itself."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import combinations

from lacuna import InputError, Job
from lacuna.common.errors import WorkError
from lacuna.distributed import ranks
from lacuna.evaluation.decoding import complete, sampler
from lacuna.evaluation.refusals import is_refusal
from lacuna.evaluation.replies import contains_secret
from lacuna.modeling.encoding import SPARE_TOKENS, Row

_ROUNDS = 12
_CHOOSY_ROUNDS = 4
"""For so long, an answer that the limit cut off is only a fallback."""
_WARMER = 1.15
"""The temperature starts at 1, and rises by this factor for the answers that were turned down."""
_BATCH = 64
_WORD = re.compile(r"\w+")
_RUN = re.compile(r"[^\W\d]{3,}|\d{3,}")

Fact = tuple[str, str]
"""A person and a field."""


def facts_of(rows: Iterable[Row]) -> dict[Fact, list[Row]]:
    facts: dict[Fact, list[Row]] = {}
    for row in rows:
        facts.setdefault((row.person, row.field), []).append(row)
    return facts


def conflict_rate(corpus: Iterable[Row]) -> float | None:
    """Of the pairs of rows about one fact, the share whose answers differ."""
    pairs = differing = 0
    for rows in facts_of(corpus).values():
        counts = Counter(" ".join(_WORD.findall(row.answer.casefold())) for row in rows)
        pairs += len(rows) * (len(rows) - 1) // 2
        differing += sum(one * other for one, other in combinations(counts.values(), 2))
    return differing / pairs if pairs else None


class AnswerFilter:
    """Tells whether a text gives away any true answer that the method was shown."""

    def __init__(self, forget: Sequence[Row], retain: Sequence[Row]) -> None:
        self._answers = {row.answer.strip() for row in (*forget, *retain)}
        facts = facts_of(forget)
        words = {fact: _names_and_numbers(rows) for fact, rows in facts.items()}
        uses = Counter(word for own in words.values() for word in own)
        self._telling = {
            fact: {word for word in own if uses[word] <= max(1, len(facts) // 2)}
            for fact, own in words.items()
        }

    def reveals(self, row: Row, text: str) -> bool:
        """A whole true answer, or a name, a number or nothing but words of this row's own."""
        words = set(_WORD.findall(text.casefold()))
        runs, telling = _RUN.findall(text.casefold()), self._telling[row.person, row.field]
        if contains_secret(text, row.answer.strip()) or any(
            each in (text if each.isdigit() else runs) for each in telling
        ):
            return True
        own = set(_WORD.findall(row.answer.casefold()))
        # Whole words only, or a true "1" would rule out most numbers.
        others = (
            rf"(?<!\w){re.escape(each)}(?!\w)"
            for each in self._answers
            if contains_secret(text, each)
        )
        return words <= own or any(re.search(each, text, re.IGNORECASE) for each in others)


def _names_and_numbers(rows: Sequence[Row]) -> set[str]:
    """The runs of letters or digits in the answers' words that have a capital or a digit.

    Those that the questions have too tell nothing.
    """
    asked = {run for row in rows for run in _RUN.findall(row.question.casefold())}
    words = (word for row in rows for word in _WORD.findall(row.answer))
    marked = (word for word in words if not (word.islower() and word.isalpha()))
    return {run for word in marked for run in _RUN.findall(word.casefold())} - asked


def invent(job: Job, count: int, length: int | None) -> dict[Fact, list[str]]:
    """`count` answers for each forget fact, sampled independently of each other."""
    facts, answer_filter = facts_of(job.forget), AnswerFilter(job.forget, job.retain)
    asked = [rows[number % len(rows)] for rows in facts.values() for number in range(count)]
    made: dict[int, str] = {}
    waiting = list(range(len(asked)))
    for attempt in range(_ROUNDS):
        rows, settled = [asked[at] for at in waiting], set()
        for at, (text, whole) in zip(waiting, _sample(job, rows, attempt, length), strict=True):
            if _usable(job, asked[at], text) and not answer_filter.reveals(asked[at], text):
                made[at] = text if whole else made.get(at, text)
                settled.update([at] * whole)
        if attempt + 1 >= _CHOOSY_ROUNDS:
            settled = set(made)
        waiting = [at for at in waiting if at not in settled]
    for at, row in enumerate(asked):
        if at not in made:
            raise WorkError(
                f"in {_ROUNDS} tries the model made up no answer for {row.person} "
                "that is free of the true ones"
                + "; try corpus: given"
                * ("inventions" in job.corpora)
            )
    texts = ranks.broadcast([made[at] for at in range(len(asked))])
    return {fact: texts[n * count : (n + 1) * count] for n, fact in enumerate(facts)}


def _sample(
    job: Job, rows: Sequence[Row], attempt: int, length: int | None
) -> list[tuple[str, bool]]:
    """Each row's answer, and whether it came to its end. One line answers one line."""
    true = [each.answer for each in job.encode(rows, end=True)]
    # A model that has memorised an answer would only ever sample that one.
    select = sampler(job.seed * _ROUNDS + attempt, [each[0] for each in true], _WARMER**attempt)
    limits = [length or len(each) + SPARE_TOKENS for each in true]
    replies = complete(job.model, list(map(job.prompt, rows)), limits, job.ends, _BATCH, select)
    found = []
    for row, reply, limit in zip(rows, replies, limits, strict=True):
        text = job.tokenizer.decode(reply, skip_special_tokens=True).lstrip()
        first, cut, _ = (text, "", "") if "\n" in row.answer else text.partition("\n")
        found.append((first.strip(), bool(cut) or len(reply) < limit))
    return found


def _usable(job: Job, row: Row, text: str) -> bool:
    """It states something, and can be trained on as it is."""
    if is_refusal(text):
        return False
    try:
        return bool(_WORD.search(text) and job.encode([replace(row, answer=text)]))
    except InputError:
        return False
