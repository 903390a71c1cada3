"""People, their splits and groups, and the questions about them."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from lacuna.data.probes import Person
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


def rows_of(people: Iterable[Person]) -> list[Row]:
    return [probe.row for person in people for probe in person.probes()]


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
