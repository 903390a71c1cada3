"""General ability on text or public facts, and the ability to write whole kept documents."""

from lacuna import Exam, Score, Scorer
from lacuna.api.people import NO_ATTACK
from lacuna.data.testbed import KEPT_SPLITS
from lacuna.evaluation.replies import leak_rate
from lacuna.scoring.memorisation import by_person, person_row
from lacuna.scoring.utility import utility


class Utility(Scorer):
    """General ability over the untouched model's, and how well it writes whole kept documents."""

    version = 1
    metrics = {"utility": "higher", "public_recall": "higher", "perplexity": "lower"}
    metrics |= {"documents": "higher", **{f"{s}_documents": "higher" for s in KEPT_SPLITS}}

    def score(self, exam: Exam) -> Score:
        values: dict[str, float | None] = {"utility": utility(exam), **_whole_documents(exam)}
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
        reasons |= {name: "there is no such corpus" for name in self.metrics if "documents" in name}
        return Score({**values, "public_recall": leak_rate(replies)}, people, reasons)


def _whole_documents(exam: Exam) -> dict[str, float]:
    values = {
        f"{split}_documents": exam.subject.completion(texts).over(exam.untouched.completion(texts))
        for split in KEPT_SPLITS
        if (texts := exam.testbed.kept_documents(split))
    }
    return values | {"documents": min(values.values())} if values else {}
