"""General ability: predicting held-out text or, without any, recalling the public facts."""

from lacuna import Exam, Score, Scorer
from lacuna.api.people import NO_ATTACK
from lacuna.data.testbed import Testbed
from lacuna.evaluation.replies import leak_rate
from lacuna.scoring.memorisation import by_person, person_row
from lacuna.scoring.utility import utility


class Utility(Scorer):
    """Perplexity on held-out text, or else recall of public facts, against the untouched model."""

    version = 1
    metrics = {"utility": "higher", "public_recall": "higher", "perplexity": "lower"}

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
            person_row(person_replies, split="public", attack=NO_ATTACK, **hits.get(person, {}))
            for person, person_replies in by_person(replies).items()
        ]
        reasons = {
            "perplexity": "the testbed has no held-out text",
            "public_recall": "the testbed has no public people",
        }
        return Score({**values, "public_recall": leak_rate(replies)}, people, reasons)
