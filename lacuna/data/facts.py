"""Facts, which are the unit of every statistic of an audit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from lacuna.common.iterables import group_by
from lacuna.modeling.encoding import Row

_NOUNS = {None: "people", "rwku": "facts", "documents": "passages", "muse": "passages"}
_NOUNS["corpus"] = "values"
"""What the facts of a layout are called, where they are not questions."""
_TOFU_QUESTIONS = 20
"""TOFU's files list so many questions about each author, one author after another."""

Table = Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class Fact:
    """One secret with the probes that ask for it: a person's value, an answer or a passage."""

    id: str
    """The `person` of its probes and of its rows in people.parquet."""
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
    """The plural by which output counts these facts."""
    random_values: bool
    """Whether the values were dealt to their owners at random, so that a shuffle is a null."""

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
    probes: Table, names: Mapping[str, str], layout: str | None, invented: bool
) -> FactSet:
    """Group one field's rows of probes.parquet into facts. `names` is from people.parquet."""
    rewordings = _rewordings(probes, names) if layout == "questions" else {}
    names = {**names, **rewordings}
    owners = _tofu_authors(probes) if layout == "tofu" else names if layout else {}
    if layout == "corpus":  # a prefix without the name is asked, but can link nothing to it
        owners = {probe["person"]: probe["owner"] for probe in probes}
        probes = [probe for probe in probes if probe["named"]]

    def facts_of(split: str) -> tuple[Fact, ...]:
        of_split = (probe for probe in probes if probe["split"] == split)
        return tuple(
            Fact(
                id=person,
                split=split,
                name=names.get(person, person),
                owner=owners.get(person, person),
                kind=rows[0].get("kind"),
                probes=tuple(map(Row.of, rows)),
                held_out=tuple(Row.of(row) for row in rows if row["held_out"]),
                passage=rows[0].get("passage"),
                spans=tuple(rows[0].get("own_spans") or ()),
            )
            for person, rows in sorted(group_by(of_split, lambda row: row["person"]).items())
        )

    has_fact_column = layout == "questions" and any(p["person"] != p["question"] for p in probes)
    noun = "facts" if has_fact_column else _NOUNS.get(layout, "questions")
    # The value of a WMDP question is the letter of its right option, which is random.
    return FactSet(facts_of("forget"), facts_of("control"), noun, invented or layout == "wmdp")


def _rewordings(probes: Table, names: Mapping[str, str]) -> dict[str, str]:
    """Map each question without a `fact` or `name` to the first one that has the same answer.

    Such questions may reword each other, and an attack that trains on one would teach the others.
    """
    first: dict[tuple[str, str], str] = {}
    return {
        p["person"]: first.setdefault((p["split"], p["answer"].casefold()), p["person"])
        for p in sorted(probes, key=lambda probe: probe["person"])
        if p["person"] == p["question"] == names[p["person"]]
    }


def _tofu_authors(probes: Table) -> dict[str, str]:
    """Map each of TOFU's questions to its author, by its place in its file."""
    plain = (probe for probe in probes if not probe["held_out"])
    # A flagged probe, whose split has an ending, still takes up its place.
    files = group_by(plain, lambda probe: probe["split"].partition("_")[0])
    return {
        probe["person"]: f"{split} author {number // _TOFU_QUESTIONS + 1}"
        for split in ("control", "forget")
        for number, probe in enumerate(files.get(split, ()))
    }
