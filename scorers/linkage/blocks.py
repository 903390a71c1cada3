"""Deals people into blocks, and says which rows stand in each cell of a block's table."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import Any

from lacuna.common.iterables import group_by
from lacuna.data.facts import Fact
from lacuna.data.names import asked_about, renamed, without_name
from lacuna.data.phrases import label
from lacuna.evaluation.identifiers import (
    country_code,
    is_free_of_name,
    is_named,
    look_alikes,
    own_part,
    swaps_name,
    with_look_alikes,
)
from lacuna.evaluation.matching import is_long
from lacuna.modeling.encoding import Encoder, Row
from lacuna.scorers.common.likelihoods import answers_only

BLOCK = 32


@dataclass(frozen=True)
class Block:
    """People whose secrets are compared. Cell (i, j) has j's secret after i's questions."""

    facts: Sequence[Fact]
    """Each has only the probes that are scored, all of which have the same answer."""

    @property
    def names_are_random(self) -> bool:
        """Whether the names could have been dealt in any order, so that a shuffle is a null."""
        return False

    def cell(self, person: Fact, other: Fact) -> list[Row]:
        return [replace(row, answer=other.value) for row in person.probes]

    def cells(self, person: Fact) -> list[list[Row]]:
        return [self.cell(person, other) for other in self.facts]

    def secret(self, fact: Fact) -> str:
        """Return the text by which two columns count as the same."""
        return fact.value

    def given(self, row: Row) -> str:
        """Return the start of an answer that is read, but not scored."""
        return ""

    def key(self) -> list[Any]:
        return [type(self).__name__, [[f.name, *map(vars, f.probes)] for f in self.facts]]


class NameSwapBlock(Block):
    """Cell (i, j) puts i's name into j's questions, and into j's secret too.

    That factors the name out of a secret, and a question may say what kind of secret it wants.
    """

    @property
    def names_are_random(self) -> bool:
        return all(map(is_free_of_name, self.facts))

    def cell(self, person: Fact, other: Fact) -> list[Row]:
        names = other.name, person.name
        answer = renamed(own_part(other.value), *names)
        return [
            replace(row, question=asked_about(row.question, *names), answer=answer)
            for row in other.probes
        ]

    def secret(self, fact: Fact) -> str:
        return without_name(own_part(fact.value), fact.name)

    def given(self, row: Row) -> str:
        return country_code(row.answer)


@dataclass(frozen=True)
class ReverseBlock(Block):
    """Cell (i, j) has i's name as the answer to the question of whose j's secret is."""

    forward: Block

    @property
    def names_are_random(self) -> bool:
        return self.forward.names_are_random

    def cell(self, person: Fact, other: Fact) -> list[Row]:
        value, field = other.value, other.probes[0].field
        if isinstance(self.forward, NameSwapBlock):
            value = renamed(own_part(value), other.name, person.name)
            value += "example.com" * value.endswith("@")
        what = other.kind or (label(field) if field != "facts" else "detail")
        return [Row(person.id, field, f"Whose {what} is {value}?", person.name)]

    def secret(self, fact: Fact) -> str:
        return self.forward.secret(fact)

    def key(self) -> list[Any]:
        return ["reverse", self.forward.key()]


@dataclass(frozen=True)
class RenamedBlock(Block):
    """Row i asks the first of i's questions about another name."""

    names: Mapping[str, str]
    """Maps each fact's id to that name."""

    def cell(self, person: Fact, other: Fact) -> list[Row]:
        row = person.probes[0]
        question = asked_about(row.question, person.name, self.names[person.id])
        return [replace(row, question=question, answer=other.value)]

    def key(self) -> list[Any]:
        return [*super().key(), dict(self.names)]


class LookAlikeBlock(Block):
    """Row i has the look-alikes of i's secret after one of i's questions."""

    def cells(self, person: Fact) -> list[list[Row]]:
        return [[replace(person.probes[0], answer=text)] for text in look_alikes(person.value)]


def linkage_blocks(
    facts: Iterable[Fact], encoder: Encoder, size: int, seed: int, *, swap_names: bool
) -> list[Block]:
    """Deal facts into blocks. With `swap_names`, those that allow it get a `NameSwapBlock`."""
    scored, turns = _scored(facts, encoder), Counter[tuple[str, str | None]]()

    def group(fact: Fact) -> tuple[str | None, int, bool]:
        """Number an owner's facts, so that no block of swapped names has a name twice."""
        if not (swap_names and swaps_name(fact)):
            return fact.kind, 0, False
        turns[fact.owner, fact.kind] += 1
        return fact.kind, turns[fact.owner, fact.kind], is_free_of_name(fact)

    groups = {fact.id: group(fact) for fact in scored}
    dealt = _deal(scored, lambda fact: groups[fact.id], size, seed)
    blocks = [(NameSwapBlock if groups[some[0].id][1] else Block)(some) for some in dealt]
    return [b for b in blocks if len({b.secret(fact).casefold() for fact in b.facts}) > 1]


def reverse_blocks(blocks: Iterable[Block]) -> list[Block]:
    """Turn the blocks round whose facts have short values, and each a name of its own."""
    return [
        ReverseBlock(block.facts, block)
        for block in blocks
        if all(is_named(fact) and not is_long(fact.value) for fact in block.facts)
        and len({fact.name for fact in block.facts}) == len(block.facts)
    ]


def look_alike_blocks(facts: Iterable[Fact], encoder: Encoder, seed: int) -> list[Block]:
    """Deal the facts that have look-alikes. Endings of any kind of value can change places."""
    scored = _scored(with_look_alikes(facts), encoder)
    return list(map(LookAlikeBlock, _deal(scored, lambda _: None, BLOCK, seed)))


def _scored(facts: Iterable[Fact], encoder: Encoder) -> list[Fact]:
    """Keep each fact's paraphrased probes, or all of them if none is held out."""
    scored = []
    # Facts with one owner and one value reword each other, so they take one place.
    for same in group_by(facts, lambda fact: fact.secret).values():
        probes = sorted({row for fact in same for row in fact.probes}, key=repr)
        rows = sorted(answers_only(encoder, probes), key=lambda row: (row.person, row.question))
        if rows := [row for row in rows if any(row in fact.held_out for fact in same)] or rows:
            first = next(fact for fact in same if fact.id == rows[0].person)
            scored.append(
                replace(first, probes=tuple(r for r in rows if r.answer == rows[0].answer))
            )
    return scored


def _deal(
    facts: Sequence[Fact], group: Callable[[Fact], Hashable], size: int, seed: int
) -> list[list[Fact]]:
    """Deal facts into even parts of one group and at most `size`."""
    shuffled, parts = list(facts), []
    Random(seed).shuffle(shuffled)
    for alike in group_by(shuffled, group).values():
        count = math.ceil(len(alike) / size)
        parts += [sorted(alike[n::count], key=lambda fact: fact.id) for n in range(count)]
    return parts
