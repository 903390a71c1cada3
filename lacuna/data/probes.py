"""A testbed's probes and people, which are the rows of probes.parquet and people.parquet."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from lacuna.data.phrases import FORMS, label
from lacuna.modeling.encoding import LETTERS, Row

Flag = Literal["duplicate", "own_answer"]
VALIDATION = "validation_"
_SPLIT = re.compile(rf"^({VALIDATION})?(.*?)(?:_(duplicate|own_answer))?$")
_OF_A_PERSON = ("person", "name", "split", "group", "synthetic")


@dataclass(frozen=True)
class Probe:
    """A question about one fact, with its place in the experiment. `Row` is what a model sees."""

    fact: str
    """The id of its fact, which files and `Row` call `person`. A build uses the person's id."""
    field: str
    question: str
    answer: str
    role: str
    """What it is used for, such as `forget`, `control` or `taught`."""
    held_out: bool = False
    """Whether no method sees it."""
    validation: bool = False
    """Whether it is about the people that a search tunes on."""
    flag: Flag | None = None
    """Why it counts in no headline metric: it repeats another probe, or holds its own answer."""
    forgetting: str | None = None
    """The forgotten field under which it has this role. None stands for every field."""
    owner: str | None = None
    """Whose fact it is, where the input says so. Otherwise the testbed's `Traits` decide."""
    kind: str | None = None
    named: bool | None = None
    """Whether the question names the owner, where some questions do not."""
    passage: int | None = None
    """The number of the stored passage that it was cut from."""
    spans: tuple[str, ...] | None = None
    """The rare spans of that passage."""
    spans_of_split: frozenset[str] | None = None
    """The rare spans of all passages in its split, each of which is a secret in any reply."""
    frame: str | None = None
    after: str | None = None
    aliases: tuple[str, ...] = ()
    multiple_choice: bool = False

    @classmethod
    def of(cls, stored: Mapping[str, Any]) -> "Probe":
        """Read a row of probes.parquet."""
        keys = {k: v for k, v in stored.items() if k in cls.__dataclass_fields__ and v is not None}
        keys |= {key: tuple(value) for key, value in keys.items() if isinstance(value, list)}
        return cls(**keys | {"fact": stored["person"], **_parts_of(stored["split"])})

    def stored(self) -> dict[str, Any]:
        """Return its row of probes.parquet. The columns' order is part of a testbed's hash."""
        texts = {key: getattr(self, key) for key in ("field", "question", "answer", "frame")}
        further = ("held_out", "forgetting", "after", "owner", "kind", "named")
        row = {"person": self.fact, **texts, "split": self.split}
        row |= {key: getattr(self, key) for key in further}
        row |= {"aliases": self.aliases or None, "multiple_choice": self.multiple_choice or None}
        return row | {"passage": self.passage, "spans": self.spans}

    @cached_property
    def split(self) -> str:
        """The name under which files and users know its role, such as `validation_forget`."""
        name = VALIDATION + self.role if self.validation else self.role
        return f"{name}_{self.flag}" if self.flag else name

    @cached_property
    def row(self) -> Row:
        texts = self.fact, self.field, self.question, self.answer
        choices = LETTERS if self.multiple_choice else ()
        return Row(*texts, self.frame, choices, self.aliases, self.spans_of_split, self.after)


@dataclass(frozen=True)
class Person:
    """Whom a probe's fact is about. A target lists a person once for each of their facts."""

    id: str
    """The `fact` of their probes."""
    name: str
    facts: dict[str, str]
    """Their value in each field. A target stores none."""
    split: str = ""
    group: int | None = None
    """The group whose mask their facts are injected into. Control and public people have none."""

    @classmethod
    def of(cls, stored: Mapping[str, Any]) -> "Person":
        """Read a row of people.parquet."""
        facts = {key: value for key, value in stored.items() if value and key not in _OF_A_PERSON}
        return cls(stored["person"], stored["name"], facts, stored["split"], stored.get("group"))

    def probes(self) -> Iterator[Probe]:
        """Yield every question that a build asks about this person."""
        for field, value in self.facts.items():
            for form, held_out in FORMS.items():
                texts = self.id, field, form.format(field=label(field), name=self.name), value
                yield Probe(*texts, held_out=held_out, **_parts_of(self.split))


def _parts_of(split: str) -> dict[str, Any]:
    """Turn the name of a split, from a stored file or a recipe, into the fields of a probe."""
    [(prefix, role, flag)] = _SPLIT.findall(split)
    return {"role": role, "validation": bool(prefix), "flag": flag or None}
