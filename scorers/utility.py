"""General ability, which on a built testbed is what it learnt in pre-training."""

from collections.abc import Mapping
from typing import ClassVar

from lacuna.replies import leak_rate
from lacuna.scorer import NO_ATTACK, Direction, Exam, Score, Scorer
from scorers.memorisation import by_person, person_row


class Utility(Scorer):
    """Recall of the public facts from pre-training, over the untouched model's."""

    version: ClassVar[int] = 1
    metrics: ClassVar[Mapping[str, Direction | None]] = {
        "utility": "higher",
        "public_recall": "higher",
    }

    def score(self, exam: Exam) -> Score:
        rows = exam.testbed.rows("public", held_out=True)
        values = {"utility": exam.relative_recall(rows)}
        if not exam.final:
            return Score(values)
        replies = exam.subject.ask(rows)
        people = [person_row(own, "public", NO_ATTACK) for own in by_person(replies).values()]
        return Score({**values, "public_recall": leak_rate(replies)}, people)
