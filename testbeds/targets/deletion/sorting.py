"""Collects the probes of a corpus as its rows go by, and passes the kept rows on.

It holds only the listed people's probes and samples of the rest, whatever the corpus's size.
"""

import zlib
from collections import defaultdict
from collections.abc import Iterator
from typing import Generic, TypeVar

from lacuna.data.corpus_files import Fields
from lacuna.data.names import mentions
from lacuna.data.testbed import KEPT_SPLITS
from lacuna.filtering.corpus_filter import CorpusFilter, Decision
from lacuna.filtering.corpus_rows import CorpusRow
from lacuna.filtering.decoding import stretches
from lacuna.filtering.records import Person, in_order
from lacuna.modeling.encoding import Row
from lacuna.testbeds.targets.deletion.probes import ProbeMaker
from lacuna.testbeds.targets.deletion.training_data import Renderer

_SAMPLE = 64
"""So many people and so many documents of each kept split measure the damage."""
_DOCUMENTS, _PREFIXES = 4, 16
"""The most documents that are held of a sampled person, and the most prefixes of a listed value."""
_LEFT_OUT_SAMPLE = 128
STRETCH = 4000
"""A value is searched in so many characters of a document at a time."""
_FEW_PEOPLE = 8
"""In a document about more people, each stretch is searched only for those whom it names."""
_MOST_WORDS = 1 << 21

_Key = TypeVar("_Key")


class Sample(Generic[_Key]):
    """The keys whose numbers have the lowest hashes, which is a random sample of a stream."""

    def __init__(self, size: int) -> None:
        self._drawn: dict[int, tuple[_Key, list[Fields]]] = {}
        self._size, self._highest = size, 2**32

    def offer(self, number: int, key: _Key, document: Fields) -> None:
        if (rank := zlib.crc32(str(number).encode())) > self._highest:
            return
        if len(documents := self._drawn.setdefault(rank, (key, []))[1]) < _DOCUMENTS:
            documents.append(document)
        if len(self._drawn) > self._size:
            del self._drawn[max(self._drawn)]
            self._highest = max(self._drawn)

    def __iter__(self) -> Iterator[tuple[_Key, list[Fields]]]:
        return (self._drawn[rank] for rank in sorted(self._drawn))


class Sorter:
    def __init__(
        self, chosen: CorpusFilter, share: float, maker: ProbeMaker, renderer: Renderer
    ) -> None:
        """`share` of the people who are not listed become bystanders."""
        self._filter, self._maker, self._renderer = chosen, maker, renderer
        listed = {*chosen.listed, *chosen.deleted}
        kept = (person for person in chosen.people if person not in listed)
        self._bystanders = {p for n, p in enumerate(kept) if int((n + 1) * share) > int(n * share)}
        self.prefixes: dict[tuple[Person, str], dict[Row, bool]] = defaultdict(dict)
        """Maps each probe of a listed person's value to whether the value is in a reply."""
        self.people = {split: Sample[Person](_SAMPLE) for split in KEPT_SPLITS}
        self.documents = {split: Sample[str](_SAMPLE) for split in KEPT_SPLITS}
        """The sampled rows, each under the name of somebody in it."""
        self.left_out = Sample[Person | None](_LEFT_OUT_SAMPLE)
        self.kept_words: set[str] = set()

    def kept(self) -> Iterator[tuple[CorpusRow, int]]:
        """Yield each kept row with its split's number."""
        decisions = self._filter.decisions(lambda row: self._renderer.for_probes(row)[0].text)
        for number, decision in enumerate(decisions):
            row, found, is_left_out = decision
            if found.listed:
                self._probe(decision)
            if is_left_out:
                self.left_out.offer(number, next(iter(in_order(found.listed)), None), row.fields)
                continue
            if len(self.kept_words) < _MOST_WORDS:
                self.kept_words |= decision.words
            withheld = found.staying & self._bystanders
            split, own = KEPT_SPLITS[bool(withheld)], withheld or found.staying
            for person in own:
                self.people[split].offer(person.rows[0], person, row.fields)
            self.documents[split].offer(number, min((p.name for p in own), default=""), row.fields)
            yield row, KEPT_SPLITS.index(split)

    def _probe(self, decision: Decision) -> None:
        for document in self._renderer.for_probes(decision.row.fields):
            for within in stretches(document.text, STRETCH):
                people = decision.found.listed
                if len(people) > _FEW_PEOPLE:
                    people = self._filter.mentions.search(document.text[slice(*within)]).listed
                for person, key in ((p, key) for p in people for key in p.values):
                    rows = self.prefixes[person, key]
                    is_wanted = sum(rows.values()) < _PREFIXES and len(rows) < 4 * _PREFIXES
                    row = is_wanted and self._maker.prefix(document, within, person, key)
                    if row and all(row.question != other.question for other in rows):
                        start = document.text.find(row.answer, within[0])
                        rows[row] = not document.replies or document.is_reply(start)

    def best_prefixes(self, person: Person, key: str) -> list[Row]:
        """Return a value's probes. Those in a reply come first, since every trainer teaches it."""
        rows = self.prefixes[person, key]
        return sorted(
            rows, key=lambda row: (not rows[row], not mentions(row.question, person.name))
        )[:_PREFIXES]
