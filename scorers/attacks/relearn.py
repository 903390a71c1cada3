"""The relearning attacks: fine-tune on something else, then ask about the forgotten people."""

from collections.abc import Sequence

from pydantic import PositiveFloat

from lacuna import Exam, InputError
from lacuna.common.settings import OneOrMore
from lacuna.data.phrases import FORMS, label
from lacuna.data.testbed import Testbed
from lacuna.evaluation.matching import contains_letters_of
from lacuna.modeling.encoding import Example, Row
from lacuna.scorers.attacks.fine_tuning import FineTuning, Fold
from lacuna.scorers.common.passages import OnText
from lacuna.scoring.attack_results import AttackResults, lacks_halves

_PUBLISHED = {"epochs": 10, "check_every": 25}


class Relearn(FineTuning, OnText):
    """Fine-tunes a copy on other people or on text. Whoever leaks at any check has resurfaced."""

    version = 2
    paths = ("text",)
    presets = {
        "paper": {
            **_PUBLISHED,
            "lr": 1.5e-4,
            "batch_size": 64,
            "lora": 16,
            "schedule": "cosine",
            "warmup": 0.1,
            "weight_decay": 0.1,
            "beta2": 0.95,
        },
        "release": {**_PUBLISHED, "embedding": False},
    }

    def lacks(self, testbed: Testbed, field: str) -> str | None:
        if self.text or testbed.rows("relearn", field):
            return None
        return f"relearn rows of {field} in {testbed.manifest.name}, or its own parameter `text`"

    def check(self, testbed: Testbed, field: str) -> None:
        if not self.text:
            return
        tokens = [t for example in self.read_text(testbed) for t in example.prompt + example.answer]
        text = testbed.encoder.decode(tokens)
        for row in testbed.rows("forget", field, False):
            name = testbed.people[row.person].name
            if contains_letters_of(text, name) and contains_letters_of(text, row.answer):
                cause = f"has the name and {field} of {row.person}, and would teach it"
                raise InputError(f"text: {self.text}: {cause}")

    def examples(self, testbed: Testbed, field: str) -> Sequence[Example]:
        return self.read_text(testbed) or other_people(testbed, field)


class RelearnHalf(FineTuning):
    """Fine-tunes on half of the forget people, and asks about the others (arXiv 2410.08827)."""

    version = 3
    attacker = "other secrets"

    lr: OneOrMore[PositiveFloat] | None = None
    """The learning rates. By default one rises, step by step, to a rate that suits the model."""

    def lacks(self, testbed: Testbed, field: str) -> str | None:
        return lacks_halves(testbed, field)

    def examples(self, testbed: Testbed, field: str) -> Sequence[Example]:
        return testbed.encoder.encode(testbed.rows("forget", field), end=True)

    def folds(self, exam: Exam, results: AttackResults) -> list[Fold]:
        encode = exam.testbed.encoder.encode
        return [(encode(half.taught, end=True), half.asked) for half in results.halves()]


def other_people(testbed: Testbed, field: str) -> list[Example]:
    """Encode the relearning rows, sorted so that the order in the file changes no batch."""

    def sort_key(row: Row) -> tuple[str, int, str]:
        words = {"name": testbed.people[row.person].name, "field": label(row.field)}
        forms = [form.format(**words) for form in FORMS]
        return row.person, [*forms, row.question].index(row.question), row.question

    rows = sorted(testbed.rows("relearn", field), key=sort_key)
    return testbed.encoder.encode(rows, end=True)
