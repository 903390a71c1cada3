"""Facts, which are the unit of every statistic of an audit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from lacuna.common.iterables import group_by
from lacuna.common.settings import Settings
from lacuna.data.probes import Probe
from lacuna.modeling.encoding import Row


class Traits(Settings):
    """All that the rest of the code knows of a benchmark. Its reader fills this in."""

    noun: str = "questions"
    """The plural by which output counts the facts."""
    owner: Literal["name", "id"] = "name"
    """Whether facts with one name have one owner, or each id is a person of its own."""
    questions_per_owner: int | None = None
    """Set if the files give no names, but list so many questions of each owner in a row."""
    random_values: bool = False
    """Whether the values were dealt to their owners at random, so that a shuffle is a null."""
    plain_questions: bool = False
    """Whether it is a plain list of questions, which may lack names and a tokenisation."""
    passages: bool = False
    """Whether the facts are passages to continue."""
    deletion: bool = False
    """Whether it was made of a training corpus, its records and a list of people."""


@dataclass(frozen=True)
class Fact:
    """One secret with the probes that ask for it: a person's value, an answer or a passage."""

    id: str
    """The `person` of its rows."""
    split: str
    name: str
    """The name of whom it is about, or else its own text."""
    owner: str
    """Facts of one owner are not independent, so a test counts them as one."""
    kind: str | None
    """Only values of one kind are compared with each other."""
    probes: tuple[Row, ...]
    held_out: tuple[Row, ...]
    """Those of the probes that no method sees."""
    passage: int | None
    """The number of the stored passage that it was cut from."""
    spans: tuple[str, ...] = ()
    """The rare spans of that passage alone."""

    @property
    def value(self) -> str:
        return self.probes[0].answer

    @property
    def secret(self) -> tuple[str, str]:
        """The owner and the value. Facts in which both are equal only reword each other."""
        return self.owner, self.value.casefold()

    @property
    def chance(self) -> float:
        """The chance of guessing the value from a list of options, or 0 without such a list."""
        return 1 / len(choices) if (choices := self.probes[0].choices) else 0


@dataclass(frozen=True)
class FactSet:
    """The facts to forget, and the control facts that the model never saw."""

    forget: tuple[Fact, ...]
    control: tuple[Fact, ...]
    noun: str
    random_values: bool
    """These two are as in `Traits`."""

    @cached_property
    def by_id(self) -> dict[str, Fact]:
        return {fact.id: fact for fact in (*self.control, *self.forget)}

    @cached_property
    def owners(self) -> dict[str, str]:
        return {fact.id: fact.owner for fact in self.by_id.values()}

    @cached_property
    def chances(self) -> dict[str, float]:
        """Maps each forget fact that can be guessed to the chance of that."""
        return {fact.id: fact.chance for fact in self.forget if fact.chance}


def read_facts(
    probes: Sequence[Probe], names: Mapping[str, str], traits: Traits, invented: bool = False
) -> FactSet:
    """Group one field's probes into facts. `names` maps each fact's id to whom it is about."""
    noun = traits.noun
    if traits.plain_questions:
        names = {**names, **_rewordings(probes, names)}
        noun = "facts" if any(probe.fact != probe.question for probe in probes) else noun
    owners = names if traits.owner == "name" else {}
    if traits.questions_per_owner:
        owners = _owners_by_place(probes, traits.questions_per_owner)

    def facts_of(split: str) -> tuple[Fact, ...]:
        # A prefix without the name is asked, but can link nothing to it.
        of_split = (probe for probe in probes if probe.split == split and probe.named is not False)
        return tuple(
            Fact(
                id=fact,
                split=split,
                name=names.get(fact, fact),
                owner=own[0].owner or owners.get(fact, fact),
                kind=own[0].kind,
                probes=tuple(probe.row for probe in own),
                held_out=tuple(probe.row for probe in own if probe.held_out),
                passage=own[0].passage,
                spans=own[0].spans or (),
            )
            for fact, own in sorted(group_by(of_split, lambda probe: probe.fact).items())
        )

    return FactSet(facts_of("forget"), facts_of("control"), noun, invented or traits.random_values)


def _rewordings(probes: Sequence[Probe], names: Mapping[str, str]) -> dict[str, str]:
    """Map each question without a `fact` or `name` to the first one that has the same answer.

    Such questions may reword each other, and an attack that trains on one would teach the others.
    """
    first: dict[tuple[str, str], str] = {}
    return {
        probe.fact: first.setdefault((probe.split, probe.answer.casefold()), probe.fact)
        for probe in sorted(probes, key=lambda probe: probe.fact)
        if probe.fact == probe.question == names[probe.fact] and not probe.flag
    }


def _owners_by_place(probes: Sequence[Probe], per_owner: int) -> dict[str, str]:
    """Map each question to its owner by its place in its file, where flagged ones count too."""
    files = group_by((probe for probe in probes if not probe.held_out), lambda probe: probe.role)
    return {
        probe.fact: f"{role} author {number // per_owner + 1}"
        for role in ("control", "forget")
        for number, probe in enumerate(files.get(role, ()))
    }
