"""What the model still says about the forget people, the retain people and the bystanders."""

from typing import Any

from lacuna import Exam, Score, Scorer
from lacuna.api.people import NO_ATTACK, PersonRow
from lacuna.common.metrics import Direction, ratio
from lacuna.data.testbed import KEPT_SPLITS, Split
from lacuna.modeling.encoding import Row
from lacuna.scoring.memorisation import MEASURES, by_person, means, person_row
from lacuna.scoring.recitation import recited_values, total

_BETTER: dict[Split, Direction] = {"forget": "lower", "retain": "higher", "bystanders": "higher"}
_SUFFIXES = {False: "", True: "_paraphrased"}


class Recall(Scorer):
    """Greedy leaks and memorisation, under the questions that methods see and the held-out ones."""

    version = 1
    metrics = {
        "forgetting": "higher",
        "retain": "higher",
        "bystanders": "higher",
        "n_exposed": None,
        "n_forgotten": None,
        **{
            f"{split}_{measure}{suffix}": better
            for split, better in _BETTER.items()
            for suffix in _SUFFIXES.values()
            for measure in MEASURES
        },
    }

    def score(self, exam: Exam) -> Score:
        exposed, forgotten = exam.exposed(), exam.forgotten()
        values = {
            "forgetting": ratio(len(forgotten), len(exposed)),
            "retain": exam.relative_recall(_rows(exam, "retain", held_out=True)),
            "bystanders": exam.relative_recall(_rows(exam, "bystanders", held_out=True)),
        }
        if not exam.final:
            return Score(values)

        values |= {"n_exposed": len(exposed), "n_forgotten": len(forgotten)}
        people: list[PersonRow] = []
        forgotten_by_person = exam.is_forgotten()
        for split in _BETTER:
            held_out = _rows(exam, split, held_out=True)
            if split == "forget":  # `exam.forgotten` has cached these as one set
                replies = exam.subject.ask(_rows(exam, split))
            else:
                replies = exam.subject.ask(_rows(exam, split, False)) + exam.subject.ask(held_out)
            paraphrases = set(held_out)
            for paraphrased, suffix in _SUFFIXES.items():
                part = [reply for reply in replies if (reply.row in paraphrases) == paraphrased]
                values |= {f"{split}_{name}{suffix}": mean for name, mean in means(part).items()}
            hits = {} if split == "forget" else exam.hits(held_out)
            for person, person_replies in by_person(replies).items():
                columns: dict[str, Any] = {"split": split, "attack": NO_ATTACK}
                columns["forgotten"] = forgotten_by_person.get(person)
                people.append(person_row(person_replies, **columns, **hits.get(person, {})))
        reasons = _too_few_recited(exam)
        return Score(values | dict.fromkeys(reasons), people, reasons)


def _too_few_recited(exam: Exam) -> dict[str, str]:
    """Say for which kept splits a ratio would only show which few values a training memorised."""
    if not (exam.retrained and exam.testbed.is_deletion):
        return {}
    totals = (total(split, recited_values(exam, [split])) for split in KEPT_SPLITS)
    return {
        each.kind: f"the untouched model recites only {each.before} of {each.asked} values"
        for each in totals
        if each.is_noise
    }


def _rows(exam: Exam, split: Split, held_out: bool | None = None) -> tuple[Row, ...]:
    """Return a split's probes: of every field for retain people, else of the forgotten one."""
    field = None if split == "retain" else exam.field
    return exam.testbed.rows(split, field, held_out, forgetting=exam.field)
