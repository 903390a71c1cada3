"""Decides for each row of a corpus whether it is left out. Every command that deletes uses this."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from itertools import chain, repeat
from pathlib import Path
from typing import Any, NamedTuple

from lacuna.common.errors import InputError, KeyName, Note, about, unknown
from lacuna.common.files import hash_json, user_path
from lacuna.data.cells import column_key
from lacuna.data.corpus_files import Fields
from lacuna.filtering.corpus_rows import CorpusRow, CorpusRows, Place
from lacuna.filtering.decoding import lower_words, searched_texts, values_of
from lacuna.filtering.deletion_key import DeletionKey
from lacuna.filtering.earlier import DeletedPerson, Requests, plain_digest
from lacuna.filtering.listed import read_list
from lacuna.filtering.mentions import NEAR_MISS, Found, Mentions
from lacuna.filtering.outcome import (
    NOT_FOUND,
    Counts,
    LeftOut,
    Outcome,
    Places,
    numbered_name,
    read_places,
)
from lacuna.filtering.records import Person, in_order, name_key, read_records
from lacuna.filtering.returning import Recovery, in_records, not_in_records
from lacuna.filtering.settings import COLUMN, FilterSettings

_ADDED, _EARLIER = "added by hand", "left out by an earlier request"


class Decision(NamedTuple):
    row: CorpusRow
    found: Found
    """Whom the search has found in the row, even if the user has restored it."""
    is_left_out: bool

    @property
    def words(self) -> set[str]:
        """All words of the row. A search by `--document column:` has not kept them."""
        texts = searched_texts(self.row.fields)
        return self.found.words or {word for text in texts for word in lower_words(text)}


class CorpusFilter:
    """Reads the records and the list at once, and the corpus as `decisions` is iterated."""

    def __init__(
        self, settings: FilterSettings, base: Path, earlier: Requests, key: KeyName, note: Note
    ) -> None:
        assert settings.corpus and settings.records and settings.forget
        self._settings, self._base, self._key, self._note = settings, base, key, note
        with about(key("records")):
            self.people = read_records(self._file(settings.records.use), settings.records, note)
        with about(key("forget")):
            self._entries = read_list(
                self._file(settings.forget), self.people, settings.records, note
            )
        with about(key("corpus")):
            self.rows = CorpusRows(settings.corpus, base, settings.document)
        self._added, self._restored = self._places("add"), self._places("restore")
        self._secret = DeletionKey.read() if earlier.people else None
        self._earlier_rows, self._earlier_documents = set(earlier.rows), set(earlier.documents)
        self.listed, self.deleted = self._with_earlier_people(earlier.people)
        """The people of this request, and those of the earlier ones."""
        gone = [person for person in self.deleted if not person.rows]
        self.mentions = Mentions([*self.people, *gone], [*self.listed, *self.deleted])
        self._in_paths = {n: self._in_path(name) for n, name in enumerate(self.rows.names, 1)}
        self._left_out: list[LeftOut] = []
        self.found: set[Person] = set()
        """Everybody who is in a row."""
        self._counts = Counts(earlier_people=len(earlier.people))
        self._documents_of: Counter[Person] = Counter()
        """The number of each listed person's rows that are left out."""
        self._spellings: dict[Person, set[str]] = defaultdict(set)
        self._left_out_prose: set[str] = set()
        self._kept_prose: set[str] = set()

    def _file(self, use: str) -> Path:
        if not (file := user_path(use, self._base)).is_file():
            raise InputError(f"{file}: there is no such file, or it is a pipe")
        return file

    def _places(self, key: str) -> Places:
        with about(self._key(key)):
            use = getattr(self._settings, key)
            return read_places(self._file(use), self.rows.names, self._note) if use else {}

    def _with_earlier_people(
        self, earlier: list[DeletedPerson]
    ) -> tuple[list[Person], list[Person]]:
        """Find the earlier people. One whom the records have lost is searched for in the corpus."""
        listed = in_order(self._entries)
        if not self._secret:
            return listed, []
        fitting = in_records(earlier, self.people, self._secret)
        deleted = [person for people in fitting for person in people]
        lost = (not_in_records(*pair, self._secret) for pair in zip(earlier, fitting, strict=True))
        if gone := list(filter(None, lost)):
            with about(self._key("corpus")):
                deleted += Recovery(gone, self._secret).people(self.rows)
        new = in_order({*listed} - {*deleted} or listed)
        return new, in_order({*deleted} - {*new})

    def _in_path(self, name: str) -> Found:
        """Search a file's path, since a folder may have a file for each person."""
        return self.mentions.search(name if self.rows.corpus.is_folder else "")

    def decisions(self, render: Callable[[Fields], str] | None = None) -> Iterator[Decision]:
        """Decide each row. `render` returns a row as the model read it, which format 1 hashed."""
        stale: list[Place] = []
        with about(self._key("corpus")):
            unseen = {*self._added, *self._restored}
            for row, found in self._searched():
                prose = _digest_of_prose(row.fields)
                reasons: dict[Person | None, str] = dict(found.listed.items())
                if not reasons and row.place in self._added:
                    reasons = {None: _ADDED}
                elif not reasons and self._was_left_out_before(row, prose, render):
                    reasons = {None: _EARLIER}
                unseen.discard(row.place)
                copied = self._restored.get(row.place)
                if copied is not None and not _is_as_copied(copied, reasons):
                    stale.append(row.place)
                yield self._record(row, found, reasons, prose)
        if place := min(unseen, default=None):
            key = self._key("add" if place in self._added else "restore")
            raise InputError(f"{key}: {self.rows.where(place)}: no document starts there")
        if stale:
            cause = "is not left out for that person and reason now, so the files have changed"
            advice = "copy the rows from a new left_out.csv"
            where = f"{self._key('restore')}: {self.rows.where(stale[0])}"
            raise InputError(f"{where}: {cause}; {advice}")
        if not (self._counts.kept or self._counts.left_out):
            raise InputError(f"{self._key('corpus')}: {self.rows.corpus.source.use}: is empty")
        if not self._counts.kept:
            cause = f"each of its {self._counts.left_out:,} documents is about a listed person"
            advice = "check that a table has a header, and say with --document what a document is"
            where = f"{self._key('corpus')}: {self.rows.corpus.source.use}"
            raise InputError(f"{where}: {cause}, so nothing is left to keep; {advice}")

    def _was_left_out_before(
        self, row: CorpusRow, prose: str, render: Callable[[Fields], str] | None
    ) -> bool:
        """Return whether an earlier request has stored a hash of this row."""
        if not self._secret:
            return False
        if self._secret.hash(prose) in self._earlier_rows:
            return True
        if not (self._earlier_documents and render):
            return False
        return self._secret.hash(plain_digest(render(row.fields))) in self._earlier_documents

    def _search(self, row: CorpusRow) -> Found:
        if "input_ids" in row.fields and not any(map(_is_prose, values_of(row.fields))):
            cause = "holds only tokens, which cannot be searched; give the text that they came from"
            raise InputError(f"{self.rows.where(row.place)}: {cause}")
        found = Found()
        in_path = self._in_paths[row.place.file]
        for person, reason in in_path.listed.items():
            found.add(person, f"{reason}, in the file's name")
        for text in searched_texts(row.fields):
            found.update(self.mentions.search(text))
        return found

    def _searched(self) -> Iterator[tuple[CorpusRow, Found]]:
        """Yield each row with whoever is in its document, which may have several rows."""
        if not (unit := self._settings.document or "").startswith(COLUMN):
            yield from ((row, self._search(row)) for row in self.rows)
            return
        # A later row may name the person, so this takes two passes. Of most rows the first finds
        # only people who stay, and just those are remembered, since that takes little memory.
        column, listed_in = unit.removeprefix(COLUMN), defaultdict[str, set[Person]](set)
        staying: list[tuple[Person, ...] | None] = []
        for row in self.rows:
            group, found = self._group(row, column), self._search(row)
            staying.append(None if found.listed else tuple(found.staying))
            if group and found.listed and row.place not in self._restored:
                listed_in[group].update(found.listed)
        for row, known in zip(self.rows, chain(staying, repeat(None)), strict=False):
            found = self._search(row) if known is None else Found(staying={*known})
            for person in listed_in.get(self._group(row, column), ()):
                found.listed.setdefault(person, "another row of the document")
            yield row, found

    def _group(self, row: CorpusRow, column: str) -> str:
        """Return a row's value in the column that joins several rows into one document."""
        cells = {column_key(key): cell for key, cell in row.fields.items()}
        if (value := cells.get(column_key(column))) is None:
            cause = unknown("column", column, cells)
            raise InputError(f"{self.rows.where(row.place)}: --document: {cause}")
        return str(value).strip()

    def _record(
        self, row: CorpusRow, found: Found, reasons: dict[Person | None, str], prose: str
    ) -> Decision:
        counts = self._counts
        self.found.update(found.listed, found.staying)
        if not reasons or row.place in self._restored:
            counts.kept += 1
            counts.restored += bool(reasons)
            self._kept_prose.add(prose)
            return Decision(row, found, is_left_out=False)
        counts.left_out += 1
        counts.near_misses += all(why.startswith(NEAR_MISS) for why in reasons.values())
        counts.added += reasons.get(None) == _ADDED
        counts.shared += bool(found.staying)
        self._left_out_prose.add(prose)
        self._documents_of.update(found.listed.keys())
        for person, spelling in found.spellings:
            self._spellings[person].add(spelling)
        for person in in_order(found.listed):
            self._left_out.append(LeftOut(row.place, _cell(person), reasons[person], person.name))
        if not found.listed:
            self._left_out.append(LeftOut(row.place, "", reasons[None], ""))
        return Decision(row, found, is_left_out=True)

    def selection(self, names: bool = False) -> Iterator[str]:
        """Yield a sentence on each listed person, which says which rows of the records they are."""
        for person, entry in self._entries.items():
            also = "".join(f", and row {row}" for row in person.rows[1:])
            name = f" ({person.name})" if names and person.name else ""
            yield f"row {entry} of the list is {person.label}{also} of the records{name}"
        named = {name_key(person.name): person for person in self._entries if person.name}
        for other in (person for person in self.people if person not in self._entries):
            if (namesake := named.get(name_key(other.name))) and other not in self.deleted:
                yield f"{other.label} has the name of {namesake.label}, but is not listed and stays"

    def describe(self, person: Person) -> dict[str, Any]:
        """Say what the search has found of a person."""
        search = "found" if person in self.found else NOT_FOUND
        return {"who": person.label, "search": search, "documents": self._documents_of[person]}

    def summary(self) -> Iterator[str]:
        """Yield the sentences that sum up all decisions."""
        counts, records = self._counts, self._settings.records
        found = f"{sum(bool(p.rows) for p in self.found):,} of the {len(self.people):,} people"
        yield f"{self.rows.corpus.summary()}, and found {found} of {records and records.use}"
        if counts.earlier_people:
            yield f"people of earlier requests, who stay deleted: {counts.earlier_people:,}"
        yield (
            f"documents left out: {counts.left_out:,}, of which {counts.near_misses:,} are "
            f"near misses and {counts.shared:,} also name somebody who stays"
        )
        if self._added or self._restored:
            yield f"documents added by hand: {counts.added:,}; restored: {counts.restored:,}"
        yield from (f"{p.label}: {NOT_FOUND}" for p in self.listed if p not in self.found)

    def outcome(self) -> Outcome:
        """Sum up all decisions. Sentences that a kept row has too do not mark a deleted row."""
        people = [DeletedPerson.of(person, self._spellings[person]) for person in self.listed]
        rows = sorted(self._left_out_prose - self._kept_prose - {_digest_of_prose({})})
        restored = {place.file for place in self._restored}
        file_names = [
            numbered_name(number) if self.mentions.search(name).listed else name
            for number, name in enumerate(self.rows.names, 1)
        ]
        return Outcome(
            counts=self._counts,
            left_out=self._left_out,
            file_names=file_names,
            dropped_files=[n for n, f in self._in_paths.items() if f.listed and n not in restored],
            request=Requests(people=people, rows=rows),
        )


def _cell(person: Person | None) -> str:
    """Return what left_out.csv calls a person."""
    if not person:
        return ""
    return str(person.rows[0]) if person.rows else "earlier"


def _is_as_copied(copied: set[tuple[str, str]], reasons: dict[Person | None, str]) -> bool:
    """Return whether a row to restore is left out now just as the user's table says."""
    now = {(_cell(person), reason) for person, reason in reasons.items()}
    return bool(now) and (not copied or copied == now)


def _is_prose(text: str) -> bool:
    return text.count(" ") >= 2


def _digest_of_prose(fields: Fields) -> str:
    """Hash a row's sentences without its keys, ids and times, which a new export may change."""
    texts = sorted(" ".join(text.split()) for text in values_of(fields) if _is_prose(text))
    return hash_json(texts)[:16]
