"""Reads the corpus once, and sorts its documents into those to forget and those to keep.

It holds only the listed people's probes and a sample of the rest, whatever the corpus's size.
"""

import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Generic, TypeVar

from lacuna.data.testbed import KEPT_SPLITS
from lacuna.modeling.encoding import Row
from lacuna.testbeds.targets.deletion.earlier import digest
from lacuna.testbeds.targets.deletion.mentions import Mentions
from lacuna.testbeds.targets.deletion.probes import ProbeMaker
from lacuna.testbeds.targets.deletion.records import Person
from lacuna.testbeds.targets.deletion.training_data import Document

_SAMPLE = 64
"""So many people and so many documents of each kept split measure the damage."""
_DOCUMENTS, _PREFIXES = 4, 16
"""The most documents that are held of a sampled person, and the most prefixes of a listed value."""

_Key = TypeVar("_Key")


class Sample(Generic[_Key]):
    """The keys whose numbers have the lowest hashes, which is a random sample of a stream."""

    def __init__(self) -> None:
        self._drawn: dict[int, tuple[_Key, list[Document]]] = {}
        self._highest = 2**32

    def offer(self, number: int, key: _Key, document: Document) -> None:
        if (rank := zlib.crc32(str(number).encode())) > self._highest:
            return
        if len(documents := self._drawn.setdefault(rank, (key, []))[1]) < _DOCUMENTS:
            documents.append(document)
        if len(self._drawn) > _SAMPLE:
            del self._drawn[max(self._drawn)]
            self._highest = max(self._drawn)

    def __iter__(self) -> Iterator[tuple[_Key, list[Document]]]:
        return (self._drawn[rank] for rank in sorted(self._drawn))


class Sorter:
    def __init__(
        self, people: Sequence[Person], listed: Collection[Person], share: float, maker: ProbeMaker
    ) -> None:
        """`share` of the people who are not listed become bystanders."""
        self.mentions, self._listed, self._maker = Mentions(people, listed), listed, maker
        kept = (person for person in people if person not in listed)
        self._bystanders = {p for n, p in enumerate(kept) if int((n + 1) * share) > int(n * share)}
        self.found: set[Person] = set()
        self.prefixes: dict[tuple[Person, str], list[Row]] = defaultdict(list)
        self.left_out: list[str] = []
        """The hash of each document about a listed person."""
        self.counts: Counter[str] = Counter()
        self.people = {split: Sample[Person]() for split in KEPT_SPLITS}
        self.documents = {split: Sample[str]() for split in KEPT_SPLITS}
        """The sampled documents, each under the name of somebody in it."""

    def kept(
        self, documents: Iterable[Document], earlier: Collection[str]
    ) -> Iterator[tuple[Document, int]]:
        """Yield each kept document with its split's number. `earlier` has hashes to leave out."""
        for number, document in enumerate(documents):
            self.found |= (people := self.mentions.people(document.text))
            listed = [person for person in people if person in self._listed]
            if listed or (earlier and digest(document.text) in earlier):
                self.left_out.append(digest(document.text))
                self.counts["shared"] += len(people) > len(listed)
                self._probe(document, listed)
                continue
            withheld = people & self._bystanders
            split, own = KEPT_SPLITS[bool(withheld)], withheld or people
            self.counts[split] += 1
            for person in own:
                self.people[split].offer(person.row, person, document)
            self.documents[split].offer(number, min((p.name for p in own), default=""), document)
            yield document, KEPT_SPLITS.index(split)

    def _probe(self, document: Document, people: Iterable[Person]) -> None:
        for person, kind in ((p, key) for p in people for key in p.values):
            rows = self.prefixes[person, kind]
            row = len(rows) < _PREFIXES and self._maker.prefix(document, person, kind)
            if row and all(row.question != other.question for other in rows):
                rows.append(row)
