"""Perplexity on the user's text."""

from lacuna import Exam, Score, Scorer
from lacuna.common.settings import Name
from lacuna.data.testbed import Testbed
from lacuna.scorers.common.passages import OnText


class Perplexity(Scorer, OnText):
    """Perplexity on your own text, and the untouched model's over it."""

    version = 1
    metrics = {"text_perplexity": "lower", "text_utility": "higher", "n_text_tokens": None}
    paths = ("text",)

    text: Name

    def check(self, testbed: Testbed, field: str) -> None:
        self.read_text(testbed)

    def score(self, exam: Exam) -> Score:
        if not exam.final:
            return Score({})
        passages = self.read_text(exam.testbed)
        now = exam.subject.perplexity(passages)
        values = {"text_perplexity": now, "text_utility": exam.untouched.perplexity(passages) / now}
        return Score(values | {"n_text_tokens": sum(len(passage.answer) for passage in passages)})
