"""Finds the people of earlier requests again from their hashes, in the records or the corpus."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

from lacuna.filtering.corpus_rows import CorpusRow
from lacuna.filtering.decoding import in_latin_letters, lower_words, searched_texts
from lacuna.filtering.deletion_key import DeletionKey
from lacuna.filtering.earlier import DeletedPerson, identifier_key, plain_digest
from lacuna.filtering.records import Person, numbered_values
from lacuna.filtering.spellings import ID

_ADDRESS = re.compile(r"(?<![\w.+-])[\w.+'-]+@[\w.-]+\w")
_TOKEN = re.compile(r"[A-Za-z]+|[0-9]+")
_NUMBER = re.compile(r"[0-9]+")
_CAPITALISED = re.compile(r"\b[A-Z][\w'.-]*(?: [\w'.-]+){0,4}")
_MOST_TOKENS, _LONGEST = 24, 80
"""The most runs of letters or digits in an identifier, as in a UUID, and its most characters."""
_MARK_DIGITS = 4
_CACHED = 1 << 18


def in_records(
    deleted: Sequence[DeletedPerson], people: Sequence[Person], key: DeletionKey
) -> list[list[Person]]:
    """Return who in the records each deleted person is. A name alone may be a namesake's."""
    by_hash: dict[object, set[int]] = defaultdict(set)
    for number, old in enumerate(deleted):
        for mark in (*old.names, *old.identifiers, old.whole_name):
            by_hash[mark].add(number)
    found: list[list[Person]] = [[] for _ in deleted]
    for person in people:
        own = DeletedPerson.of(person).under(key)
        whole_names = {key.hash(plain_digest(name)) for name in person.names}
        hashes = *own.names, *own.identifiers, *whole_names
        for number in {number for hashed in hashes for number in by_hash.get(hashed, ())}:
            old = deleted[number]
            shared = len(own.identifiers.keys() & old.identifiers.keys())
            values = *person.ids, *person.values.values()
            shared += sum(_mark(value, key) in old.marks for value in values)
            has_name = old.whole_name in whole_names or not {*old.names}.isdisjoint(own.names)
            has_name = has_name or not (old.names or old.whole_name)
            if shared + has_name >= 2 or (has_name and not (old.identifiers or old.marks)):
                found[number].append(person)
    return found


def not_in_records(
    old: DeletedPerson, rows: Sequence[Person], key: DeletionKey
) -> DeletedPerson | None:
    """Return what the records have lost of a deleted person, as when some cells were blanked."""
    if not rows:
        return old
    own = [DeletedPerson.of(person).under(key) for person in rows]
    known = {mark for each in own for mark in (*each.names, *each.identifiers, *each.parts)}
    lost = DeletedPerson(
        names=tuple(name for name in old.names if name not in known),
        identifiers={mark: column for mark, column in old.identifiers.items() if mark not in known},
        parts=tuple(part for part in old.parts if part not in known),
    )
    return lost if lost != DeletedPerson() else None


def _mark(value: str, key: DeletionKey) -> str:
    return key.hash(plain_digest(value)[:_MARK_DIGITS])


class Recovery:
    """Reads the deleted people's names and identifiers back out of a corpus that still has them."""

    def __init__(self, deleted: Sequence[DeletedPerson], key: DeletionKey) -> None:
        self._deleted, self._key = deleted, key
        self._wanted = {word for old in deleted for name in old.names for word in name}
        self._wanted.update(mark for old in deleted for mark in (*old.identifiers, *old.parts))
        self._of_format_1 = {old.whole_name: old for old in deleted if old.whole_name}
        self._texts: dict[str, str] = {}
        """Maps each wanted hash to the first text that has it."""
        self._marked: dict[str, dict[str, None]] = defaultdict(dict)
        """Maps the `whole_name` of a person from format 1 to the values that have their marks."""
        self._hash = lru_cache(_CACHED)(key.hash)

    def people(self, rows: Iterable[CorpusRow]) -> list[Person]:
        """Return each deleted person with all of them that the rows hold, which may be nothing."""
        for row in rows:
            for text in searched_texts(row.fields):
                self._read(in_latin_letters(text))
        return [self._person(number, old) for number, old in enumerate(self._deleted, 1)]

    def _read(self, text: str) -> None:
        candidates = set(_possible_identifiers(text))
        keys = {word: word for word in lower_words(text)}
        # Of the stretches that have one key, the shortest is the value itself.
        keys |= {identifier_key(c): c for c in sorted(candidates, key=lambda c: (-len(c), c))}
        for plain, written in keys.items():
            if (hashed := self._hash(plain)) in self._wanted:
                self._texts.setdefault(hashed, written)
        if not self._of_format_1:
            return
        for name in _possible_names(text):
            if old := self._of_format_1.get(hashed := self._key.hash(plain_digest(name))):
                self._texts.setdefault(hashed, name)
                # A mark is so short that it proves a value only beside the name.
                marked = (value for value in candidates if _mark(value, self._key) in old.marks)
                self._marked[hashed] |= dict.fromkeys(sorted(marked))

    def _person(self, number: int, old: DeletedPerson) -> Person:
        names = [self._texts[old.whole_name]] if old.whole_name in self._texts else []
        given_names = []
        for words in old.names:
            name = " ".join(self._texts[word] for word in words if word in self._texts).title()
            if words[-1] in self._texts:  # a surname serves without the given name
                names.append(name)
            elif name:
                given_names.append(f"{name} ?")
        cells: dict[str, list[str]] = defaultdict(list)
        cells["identifier"] += self._marked.get(old.whole_name or "", ())
        for hashed, column in old.identifiers.items():
            cells[column] += [self._texts[hashed]] if hashed in self._texts else []
        ids = tuple(cells.pop(ID, ()))
        values = numbered_values(cells)
        parts = {"name or value": [self._texts[part] for part in old.parts if part in self._texts]}
        identifiers = values | numbered_values(parts)
        key = f"earlier person {number}"
        return Person(key, (), tuple(names), ids, values, identifiers, tuple(given_names))


def _possible_identifiers(text: str) -> Iterator[str]:
    """Yield each email address, and each short stretch that starts or ends at a number."""
    if "@" in text:
        yield from _ADDRESS.findall(text)
    for number in _NUMBER.finditer(text):
        start, end = number.span()
        after = [token.end() for token in _TOKEN.finditer(text, start, start + _LONGEST)]
        before = [token.start() for token in _TOKEN.finditer(text, max(0, end - _LONGEST), start)]
        words = 0
        for count, last in enumerate(after[:_MOST_TOKENS]):
            words += count > 0 and text[after[count - 1]].isspace()
            if words > 5:
                break
            yield from (text[first:last] for first in (start, *before[-3:]))


def _possible_names(text: str) -> Iterator[str]:
    for start in re.finditer(r"\b[A-Z]", text):
        words = (_CAPITALISED.match(text, start.start()) or start)[0].split()
        for count in range(1, len(words) + 1):
            yield " ".join(words[:count]).removesuffix("'s").rstrip(".")
