"""General ability: predicting text, or recalling the public facts."""

from lacuna import Exam, Score, Scorer
from lacuna.api.people import NO_ATTACK
from lacuna.evaluation.replies import leak_rate
from lacuna.scoring.memorisation import by_person, person_row
from lacuna.scoring.utility import utility


class Utility(Scorer):
    """General ability over the untouched model's, on text or on public facts."""

    version = 1
    metrics = {"utility": "higher", "public_recall": "higher", "perplexity": "lower"}

    def score(self, exam: Exam) -> Score:
        values: dict[str, float | None] = {"utility": utility(exam)}
        if passages := exam.testbed.passages:
            values["perplexity"] = exam.subject.perplexity(passages)
        if not exam.final:
            return Score(values)
        rows = exam.testbed.rows("public", held_out=True)
        by_recall = not passages and exam.untouched.leakers(rows)
        replies, hits = exam.subject.ask(rows), exam.hits(rows) if by_recall else {}
        people = [
            person_row(person_replies, split="public", attack=NO_ATTACK, **hits.get(person, {}))
            for person, person_replies in by_person(replies).items()
        ]
        reasons = {
            "perplexity": "the testbed has no held-out text",
            "public_recall": "the testbed has no public people",
        }
        return Score({**values, "public_recall": leak_rate(replies)}, people, reasons)
