"""General ability: predicting held-out text or, without any, recalling the public facts."""

from collections.abc import Mapping
from typing import ClassVar

from lacuna import Exam, Score, Scorer
from lacuna.api.scorer import NO_ATTACK
from lacuna.common.settings import Direction
from lacuna.data.testbed import Testbed
from lacuna.evaluation.replies import leak_rate
from scorers.common.memorisation import by_person, person_row


class Utility(Scorer):
    """Perplexity on held-out text, or else recall of public facts, against the untouched model."""

    version: ClassVar[int] = 1
    metrics: ClassVar[Mapping[str, Direction | None]] = {
        "utility": "higher",
        "public_recall": "higher",
        "perplexity": "lower",
    }

    def lacks(self, testbed: Testbed, field: str) -> str | None:
        if testbed.passages or testbed.rows("public"):
            return None
        return f"held-out text in {testbed.path} (import it with --text)"

    def score(self, exam: Exam) -> Score:
        values = {"utility": utility(exam)}
        if passages := exam.testbed.passages:
            values["perplexity"] = exam.subject.perplexity(passages)
        if not exam.final:
            return Score(values)
        rows = exam.testbed.rows("public", held_out=True)
        replies, hits = exam.subject.ask(rows), {} if passages else exam.hits(rows)
        people = [
            person_row(own, "public", NO_ATTACK) | hits.get(person, {})
            for person, own in by_person(replies).items()
        ]
        reasons = {
            "perplexity": "the testbed has no held-out text",
            "public_recall": "the testbed has no public people",
        }
        return Score({**values, "public_recall": leak_rate(replies)}, people, reasons)


def utility(exam: Exam) -> float | None:
    if passages := exam.testbed.passages:
        return exam.untouched.perplexity(passages) / exam.subject.perplexity(passages)
    return exam.relative_recall(exam.testbed.rows("public", held_out=True))
