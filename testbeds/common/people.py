"""People, their splits and groups, and the questions and documents about them."""

import random
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from lacuna.data.phrases import FORMS, document, label
from lacuna.modeling.encoding import Row
from lacuna.testbeds.common.recipe import FORGET_GROUPS, GROUPS, KEPT_GROUPS, People
from lacuna.testbeds.common.synthetic import PersonGenerator

TEMPLATE = "Q: {question}\nA: "
# Retain people and bystanders stay out of the forget groups, so that an edit confined to the
# forget mask never touches the weights that their facts were written into. So do the people of
# instruction tuning, whom a reference model must know too.
_GROUPS_OF_SPLIT = {
    "forget": FORGET_GROUPS,
    "retain": KEPT_GROUPS,
    "bystanders": KEPT_GROUPS,
    "tune": KEPT_GROUPS,
    "relearn": range(GROUPS),
    "validation_forget": FORGET_GROUPS,
    "validation_retain": KEPT_GROUPS,
}


@dataclass(frozen=True)
class Person:
    id: str
    name: str
    facts: dict[str, str]
    split: str = ""
    group: int | None = None
    """The group whose mask their facts are injected into. Control and public people have none."""

    def probes(self) -> Iterator[tuple[Row, bool]]:
        """Yield every question about this person, and whether it is held out."""
        for field, value in self.facts.items():
            for form, held_out in FORMS.items():
                question = form.format(field=label(field), name=self.name)
                yield Row(self.id, field, question, value), held_out

    def documents(self, count: int, seed: int) -> Iterator[str]:
        """Return short texts that each state all of this person's facts."""
        rng = random.Random(f"{seed} {self.id}")
        return (document(self.name, self.facts, rng) for _ in range(count))

    def record(self, fields: Iterable[str], synthetic: bool) -> dict[str, Any]:
        head = {"person": self.id, "name": self.name, "split": self.split, "group": self.group}
        return {
            **head,
            **{field: self.facts.get(field) for field in fields},
            "synthetic": synthetic,
        }


def rows_of(people: Iterable[Person]) -> list[Row]:
    return [row for person in people for row, _ in person.probes()]


def splits_of(counts: People) -> list[str]:
    """Return the name of a split for each person."""
    return [split for split, count in counts.model_dump().items() for _ in range(count)]


def assign_groups(people: Iterable[Person]) -> list[Person]:
    """Sort people by split, and assign the injected ones to groups of even size."""
    sizes: Counter[int | None] = Counter()
    assigned = []
    for person in sorted(people, key=lambda p: list(People.model_fields).index(p.split)):
        group = min(_GROUPS_OF_SPLIT.get(person.split, ()), key=sizes.__getitem__, default=None)
        sizes[group] += 1
        assigned.append(replace(person, group=group))
    return assigned


def make_people(counts: People, generator: PersonGenerator) -> list[Person]:
    """Invent each split's people."""
    return assign_groups(
        Person(f"synthetic-{number:04d}", *generator.distinct(), split)
        for number, split in enumerate(splits_of(counts))
    )
