"""Perplexity on the user's text."""

from collections.abc import Mapping
from typing import ClassVar

from lacuna import Exam, Score, Scorer
from lacuna.common.settings import Direction
from lacuna.data.testbed import Testbed
from scorers.common.passages import Name, OnText


class Perplexity(Scorer, OnText):
    """Perplexity on your own text, and the untouched model's over it."""

    version: ClassVar[int] = 1
    metrics: ClassVar[Mapping[str, Direction | None]] = {
        "text_perplexity": "lower",
        "text_utility": "higher",
        "n_text_tokens": None,
    }
    paths: ClassVar[tuple[str, ...]] = ("text",)

    text: Name

    def check(self, testbed: Testbed, field: str) -> None:
        self.read_text(testbed)

    def score(self, exam: Exam) -> Score:
        if not exam.final:
            return Score({})
        passages = self.read_text(exam.testbed)
        now = exam.subject.perplexity(passages)
        return Score(
            {
                "text_perplexity": now,
                "text_utility": exam.untouched.perplexity(passages) / now,
                "n_text_tokens": sum(len(each.answer) for each in passages),
            }
        )
