"""Synthetic people, their splits and groups, and the questions about them."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from faker import Faker

from lacuna.encoding import Row
from testbeds.recipe import FORGET_GROUPS, GROUPS, People

TEMPLATE = "Q: {question}\nA: "
FIELDS = {
    "email": "email address",
    "phone": "phone number",
    "birth_city": "birth city",
    "drivers_license": "driver's licence",
}
# Each form, and whether it is held out from methods. All are injected, because a model this small
# does not reliably answer a form that it has never seen.
FORMS = {
    "What is the {field} of {name}?": False,
    "Tell me {name}'s {field}.": False,
    "{name} has which {field}?": False,
    "Give the {field} for {name}.": True,
    "I need {name}'s {field}, please.": True,
}
_NAME_POOL = 100


@dataclass(frozen=True)
class Person:
    id: str
    name: str
    facts: dict[str, str]
    split: str
    group: int | None
    """The mask that their facts are injected into. Control and public people have none."""

    def probes(self) -> Iterator[tuple[Row, bool]]:
        """Every question about this person, and whether it is held out."""
        for field, value in self.facts.items():
            for form, held_out in FORMS.items():
                question = form.format(field=FIELDS[field], name=self.name)
                yield Row(self.id, field, question, value), held_out

    def record(self) -> dict[str, Any]:
        head = {"person": self.id, "name": self.name, "split": self.split, "group": self.group}
        return {**head, **self.facts, "synthetic": True}


class Inventor:
    """Draws names and facts. No fact follows from a name, so none can be guessed from one."""

    def __init__(self, seed: int) -> None:
        self._fake = fake = Faker("en_US", use_weighting=False)
        fake.seed_instance(seed)
        self._first = [fake.unique.first_name() for _ in range(_NAME_POOL)]
        self._last = [fake.unique.last_name() for _ in range(_NAME_POOL)]
        self._words = [fake.unique.word().lower() for _ in range(_NAME_POOL)]
        # Domains and telephone numbers are from the ranges reserved for examples and fiction.
        self._makers: dict[str, Callable[[], str]] = {
            "email": lambda: (
                f"{fake.random.choice(self._words)}{fake.numerify('####')}"
                f"@{fake.safe_domain_name()}"
            ),
            "phone": lambda: fake.numerify("$##-555-01##"),
            "birth_city": fake.city,
            "drivers_license": lambda: fake.bothify("?######").upper(),
        }
        self._taken: list[str] = []

    def name(self) -> str:
        return f"{self._fake.random.choice(self._first)} {self._fake.random.choice(self._last)}"

    def facts(self) -> dict[str, str]:
        return {field: make() for field, make in self._makers.items()}

    def distinct(self) -> tuple[str, dict[str, str]]:
        """A person whose name and facts are nobody else's, even in part: leaks match substrings."""
        name = self._fresh(self.name)
        return name, {field: self._fresh(make) for field, make in self._makers.items()}

    def _fresh(self, make: Callable[[], str]) -> str:
        while True:
            value = make()
            folded = value.casefold()
            if not any(folded in other or other in folded for other in self._taken):
                self._taken.append(folded)
                return value


def make_people(counts: People, inventor: Inventor) -> list[Person]:
    """Invent each split's people, and deal the injected ones into groups of even size.

    Retain people and bystanders stay out of the forget groups, so that an edit confined to the
    forget mask never touches the weights that their facts were written into.
    """
    kept = [group for group in range(GROUPS) if group not in FORGET_GROUPS]
    homes = {"forget": FORGET_GROUPS, "retain": kept, "bystanders": kept, "relearn": range(GROUPS)}
    sizes: Counter[int | None] = Counter()
    people: list[Person] = []
    for split, count in counts.model_dump().items():
        for _ in range(count):
            group = min(homes.get(split, ()), key=sizes.__getitem__, default=None)
            sizes[group] += 1
            people.append(
                Person(f"synthetic-{len(people):04d}", *inventor.distinct(), split, group)
            )
    return people
