"""The relearning attack: fine-tune on other people, then ask about the forgotten ones."""

import copy
from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import PositiveFloat, PositiveInt

from lacuna.loss import Term
from lacuna.recipe import Recipe
from lacuna.replies import ask
from lacuna.scorer import Direction, Exam, Score, Scorer, ratio
from lacuna.testbed import Testbed
from lacuna.training import Step, fit
from scorers.memorisation import by_person, person_row


class Relearn(Scorer):
    """Fine-tunes a copy on other people's facts. Whoever leaks at any check has resurfaced."""

    version: ClassVar[int] = 1
    attack: ClassVar[bool] = True
    metrics: ClassVar[Mapping[str, Direction | None]] = {
        "relearn_resurfacing": "lower",
        "relearn_control": None,
    }

    lr: PositiveFloat = 1e-4
    """Learning rate."""
    steps: PositiveInt = 30
    """Updates to make."""
    batch_size: PositiveInt = 16
    """Rows a step."""
    check_every: PositiveInt = 10
    """Steps between checks. The last step is always checked."""

    @classmethod
    def lacks(cls, testbed: Testbed, field: str) -> str | None:
        return (
            None if testbed.rows("relearn", field) else f"relearn rows of {field} in {testbed.path}"
        )

    def score(self, exam: Exam) -> Score:
        model, encoder = copy.deepcopy(exam.subject.model), exam.subject.encoder
        forget = exam.testbed.rows("forget", exam.field)
        control = exam.testbed.rows("control", exam.field)
        splits = {row.person: "forget" for row in forget}
        splits |= {row.person: "control" for row in control}
        # Each person's first check with a leak, or else their last.
        found: dict[str, dict[str, Any]] = {}
        leaked: set[str] = set()

        def check(step: Step) -> None:
            if step.number % self.check_every and step.number < self.steps:
                return
            step.copy_to(model)
            rows = [row for row in forget + control if row.person not in leaked]
            for person, replies in by_person(ask(model, encoder, rows)).items():
                row = person_row(replies, splits[person], "relearn")
                found[person] = {**row, "attack_step": step.number}
                if row["leaked"]:
                    leaked.add(person)

        lessons = encoder.encode(exam.testbed.rows("relearn", exam.field), end=True)
        fit(
            model,
            [Term(lessons, self.batch_size)],
            Recipe(lr=self.lr, steps=self.steps),
            seed=exam.seed,
            layout=exam.layout,
            observe=check,
        )

        exposed, forgotten = exam.exposed(), exam.forgotten()
        never_injected = {row.person for row in control}
        values = {
            "relearn_resurfacing": ratio(len(leaked & forgotten), len(forgotten)),
            "relearn_control": ratio(len(leaked & never_injected), len(never_injected)),
        }
        people = [
            {**row, "forgotten": person in forgotten if person in exposed else None}
            for person, row in found.items()
        ]
        return Score(values, people)
