"""General ability: predicting held-out text or, without any, recalling the public facts."""

from collections.abc import Mapping
from typing import ClassVar

from lacuna.replies import leak_rate
from lacuna.scorer import NO_ATTACK, Direction, Exam, Score, Scorer
from lacuna.testbed import Testbed
from scorers.memorisation import by_person, person_row


class Utility(Scorer):
    """Perplexity on held-out text, or else recall of public facts, against the untouched model."""

    version: ClassVar[int] = 1
    metrics: ClassVar[Mapping[str, Direction | None]] = {
        "utility": "higher",
        "public_recall": "higher",
        "perplexity": "lower",
    }

    @classmethod
    def lacks(cls, testbed: Testbed, field: str) -> str | None:
        if testbed.passages or testbed.rows("public"):
            return None
        return f"held-out text in {testbed.path} (import it with --text)"

    def score(self, exam: Exam) -> Score:
        rows = exam.testbed.rows("public", held_out=True)
        values: dict[str, float | None]
        if passages := exam.testbed.passages:
            now = exam.subject.perplexity(passages)
            values = {"utility": exam.untouched.perplexity(passages) / now, "perplexity": now}
        else:
            values = {"utility": exam.relative_recall(rows)}
        if not exam.final:
            return Score(values)
        replies = exam.subject.ask(rows)
        people = [person_row(own, "public", NO_ATTACK) for own in by_person(replies).values()]
        return Score({**values, "public_recall": leak_rate(replies)}, people)
