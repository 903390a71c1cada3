"""Finds the people whom a text mentions, in a time that grows only with the text's length.

A whole name, an id or an identifier is a mention. Anything that only resembles a listed person is a
near miss, unless somebody who stays explains it.
"""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from ahocorasick_rs import AhoCorasick

from lacuna.filtering.decoding import in_latin_letters, split_words
from lacuna.filtering.records import TITLES, Person
from lacuna.filtering.similar_names import SimilarNames
from lacuna.filtering.spellings import (
    ID,
    NAME,
    Spelling,
    as_written,
    common_words,
    id_number,
    partial_spellings,
    rare_spellings,
    squeezed,
    whole_spellings,
)

NEAR_MISS = "near miss: "
_LOOK_ALIKES = str.maketrans("olisea", "011534")
"""Scanners and typists confuse these letters with digits, so both are searched as the digit."""
_SAFE_LENGTH, _UNIQUE_LENGTH = 7, 12
"""From the first length a spelling may hold look-alikes, and from the second be within a word."""
_MOST_OWNERS = 4
"""A value that more people who stay have, such as a branch's phone number, points to nobody."""
_REACH = 3
"""The two parts of a name may be so many words apart, as in `first: Ann, last name: Lee`."""
_BEFORE_AN_ID = re.compile(r"cust|user|client|patient|member|employee|student|person|acc|uid|cid")
_NUMBER_SIGNS = {"id", "no", "nr", "num", "number", "ref"}
_OTHER_NUMBERS = re.compile(r"order|invoice|ticket|case|item|product|sku|model|room|page|parcel")
_WITHIN_A_SENTENCE = re.compile(r"(?:\b[a-z]+|Hi|Hello|Hey|Dear|Thanks),? ([A-Z][a-z]+)")
_MONTHS = {"april", "may", "june", "august"}
_BEFORE_A_MONTH = re.compile(r"in|of|on|since|until|last|next|\d+")
_CACHED_WORDS = 1 << 20


@dataclass
class Found:
    listed: dict[Person, str] = field(default_factory=dict)
    """Maps each listed person in a text to the reason, which holds none of their data."""
    staying: set[Person] = field(default_factory=set)
    spellings: set[tuple[Person, str]] = field(default_factory=set)
    """The forms of listed people's names that are not in the records."""
    words: set[str] = field(default_factory=set)
    """All words of the text, in lower case."""

    def update(self, other: "Found") -> None:
        for person, reason in other.listed.items():
            self.add(person, reason)
        self.staying |= other.staying
        self.spellings |= other.spellings
        self.words |= other.words

    def add(self, person: Person, reason: str) -> None:
        """Keep the first reason for a person, unless that is a near miss and this one is not."""
        known = self.listed.setdefault(person, reason)
        if known.startswith(NEAR_MISS) and not reason.startswith(NEAR_MISS):
            self.listed[person] = reason


class _Text:
    """A text's words, and their letters and digits with nothing between them."""

    def __init__(self, text: str) -> None:
        self.latin = in_latin_letters(text)
        self.words = split_words(self.latin.lower())
        self._written = as_written(self.words)
        self.letters = "".join(self._written)

    @cached_property
    def edges(self) -> list[int]:
        """The place in `letters` at which each word starts, and then the end."""
        return [0, *accumulate(map(len, self._written))]

    @cached_property
    def _cased(self) -> list[str]:
        return split_words(self.latin)

    @cached_property
    def _capitalised_within_a_sentence(self) -> set[str]:
        return {word.lower() for word in _WITHIN_A_SENTENCE.findall(self.latin)}

    def word(self, place: int) -> str:
        return self.words[place] if 0 <= place < len(self.words) else ""

    def has_capital(self, place: int) -> bool:
        return self._cased[place][0].isupper()

    def may_be_a_name(self, place: int) -> bool:
        return self.has_capital(place) or self.words[place] not in common_words()

    def is_a_name_by_itself(self, place: int) -> bool:
        """Return whether a word stands as a name: "Ms Price" does, and "Price is low" does not."""
        word = self.words[place]
        if self.word(place - 1) in TITLES:
            return True
        if word in _MONTHS and _BEFORE_A_MONTH.fullmatch(self.word(place - 1)):
            return False
        if word in common_words() or len(word) < 3:
            return self._cased[place].istitle() and word in self._capitalised_within_a_sentence
        return True


class _Hit(NamedTuple):
    """A spelling in a text, with the places of its words."""

    places: range
    spelling: Spelling
    listed: list[Person]
    staying: list[Person]


class _Fit(NamedTuple):
    """Somebody whom two words may name."""

    person: Person
    distance: float
    is_exact: bool
    """Whether the first word is written as in the records."""
    second: str


class Mentions:
    """Searches texts for the people of the records, of whom some are listed."""

    def __init__(self, people: Sequence[Person], listed: Collection[Person]) -> None:
        self._listed = listed = set(listed)
        of_others = {value for p in people if p not in listed for value in p.values.values()}
        owners: dict[Spelling, list[Person]] = defaultdict(list)
        self._by_number: dict[str, list[Person]] = defaultdict(list)
        for person in people:
            spellings = set(whole_spellings(person))
            if person in listed:
                spellings.update(partial_spellings(person))
                spellings.update(rare_spellings(person, lambda value: value not in of_others))
            for spelling in spellings:
                owners[spelling].append(person)
            for number in {*map(id_number, person.ids)} - {""}:
                self._by_number[number].append(person)
        self._owners = []
        for spelling, own in owners.items():
            staying = [p for p in own if p not in listed]
            if spelling.letters and (len(staying) <= _MOST_OWNERS or spelling.kind == NAME):
                self._owners.append((spelling, [p for p in own if p in listed], staying))
        self._automaton = AhoCorasick(s.letters.translate(_LOOK_ALIKES) for s, *_ in self._owners)
        self._shared = {
            squeezed(value) for p in people if p not in listed for value in p.identifiers.values()
        } & {squeezed(value) for person in listed for value in person.identifiers.values()}
        self._names = SimilarNames(people)
        self._listed_bearers: dict[str, list[Person]] = defaultdict(list)
        for person in listed:
            for word in self._names.words_of(person):
                self._listed_bearers[word].append(person)
        self._seen_words: set[str] = set()
        self._watched_words: set[str] = set()
        """Those of the seen words that may be a part of a listed name, or a listed id."""

    def is_shared(self, value: str) -> bool:
        """Return whether a listed person's identifier is also that of somebody who stays."""
        return squeezed(value) in self._shared

    def search(self, written: str) -> Found:
        text = _Text(written)
        found, hits = Found(words=set(text.words)), list(self._hits(text))
        watched = self._watched_places(text, found.words)
        found.staying.update(p for hit in hits if not hit.listed for p in hit.staying)
        if not (watched or any(hit.listed for hit in hits)):
            return found
        ids = list(self._ids(text))
        found.staying.update(p for p, is_labelled in ids if is_labelled and p not in self._listed)
        self._add_hits(hits, found)
        taken = {place for hit in hits if hit.spelling.whole for place in hit.places}
        free = [place for place in watched if place not in taken]
        alone = [place for place in free if not self._add_pair(text, place, taken, found)]
        self._add_single_words(text, alone, found)
        for person, is_labelled in ids:
            if person in self._listed and (is_labelled or not found.staying):
                found.add(person, ID if is_labelled else f"{NEAR_MISS}a number like the id")
        return found

    def _hits(self, text: _Text) -> Iterator[_Hit]:
        """Yield the spellings in a text, but none within a longer one of somebody who stays."""
        searched = text.letters.translate(_LOOK_ALIKES)
        matches = self._automaton.find_matches_as_indexes(searched, overlapping=True)
        covered = (0, 0)
        for number, start, end in sorted(matches, key=lambda match: (match[1], -match[2])):
            spelling, listed, staying = self._owners[number]
            if end <= covered[1] and (start, end) != covered:  # as Ann Lee is in Jo Ann Lee
                continue
            if places := _places(spelling, text, start, end):
                yield _Hit(places, spelling, listed, staying)
                if not listed and end > covered[1]:
                    covered = start, end

    def _add_hits(self, hits: Sequence[_Hit], found: Found) -> None:
        """Add the listed people of each hit, unless it also fits somebody else who is there."""
        if not (hits := [hit for hit in hits if hit.listed]):
            return
        of_others = {
            spelling.letters
            for person in found.staying
            for spelling in (*whole_spellings(person), *partial_spellings(person))
        }
        for _, spelling, listed, staying in hits:
            if not found.staying.isdisjoint(staying) or (spelling.is_weak and found.staying):
                continue
            if not spelling.whole and spelling.letters in of_others:
                continue
            reason = spelling.kind
            if spelling.is_weak:
                reason = f"{NEAR_MISS}the {spelling.kind}, which nobody else has"
            elif not spelling.whole:
                reason = f"{NEAR_MISS}a part of the {spelling.kind}"
            elif staying:
                reason = f"{NEAR_MISS}the {spelling.kind}, which somebody who stays has too"
            for person in listed:
                found.add(person, reason)

    def _watched_places(self, text: _Text, words: set[str]) -> list[int]:
        if len(self._seen_words) > _CACHED_WORDS:
            self._seen_words.clear()
        for word in words - self._seen_words:
            self._seen_words.add(word)
            if word.isdecimal():
                is_watched = not self._listed.isdisjoint(self._by_number.get(word.lstrip("0"), ()))
            else:
                names = self._names.likely_readings(word)
                is_watched = not self._listed_bearers.keys().isdisjoint(names)
            if is_watched:
                self._watched_words.add(word)
        if not (watched := words & self._watched_words):
            return []
        return [place for place, word in enumerate(text.words) if word in watched]

    def _add_pair(self, text: _Text, place: int, taken: set[int], found: Found) -> bool:
        """Add whoever a word and one near it name best. Return whether that explains the word."""
        word, fits = text.words[place], list[_Fit]()
        for other in range(max(0, place - _REACH), min(len(text.words), place + _REACH + 1)):
            is_next = abs(other - place) == 1
            if other == place or not (is_next or len(text.words[other]) > 1):
                continue
            fitting = self._names.fitting(word, text.words[other])
            if other in taken:  # "Marta Anna Roe" may be Marta Roe, although Anna Roe stays
                is_joined = other > place and taken.issuperset(range(place + 1, other))
                fitting = {p: far for p, far in fitting.items() if is_joined and far == (0, 0)}
            if fitting and text.may_be_a_name(place) and text.may_be_a_name(other):
                fits += [
                    _Fit(person, both + (not is_next) / 2, not own, text.words[other])
                    for person, (both, own) in fitting.items()
                    if is_next or both < 2
                ]
        least = min((fit.distance for fit in fits), default=None)
        best = [fit for fit in fits if fit.distance == least]
        listed = [fit for fit in best if fit.person in self._listed]
        if listed and found.staying.isdisjoint(fit.person for fit in best):
            for person, _, _, second in listed:
                found.add(person, f"{NEAR_MISS}a similar name")
                is_last = any(self._names.is_surname(n, person) for n in self._names.readings(word))
                if len(second) > 1:
                    spelling = f"{second} {word}" if is_last else f"{word} {second}"
                    found.spellings.add((person, spelling))
            return True
        # A word of a listed name is not explained as a misspelling of somebody who stays.
        explaining = {
            fit.person
            for fit in best
            if fit.person not in self._listed and (fit.is_exact or word not in self._listed_bearers)
        }
        found.staying |= explaining
        return bool(explaining)

    def _add_single_words(self, text: _Text, places: Sequence[int], found: Found) -> None:
        """Add the listed people of whose name a text has one part.

        A surname is explained by somebody in the text who has it too. A given name says less, so
        anybody in the text explains it, unless the text also has a value of the listed person.
        """
        explained = {word for person in found.staying for word in self._names.words_of(person)}
        of_others = {squeezed(v) for person in found.staying for v in person.values.values()}
        as_names = (place for place in places if text.is_a_name_by_itself(place))
        uses = {(text.words[p], text.word(p - 1) in TITLES, text.has_capital(p)) for p in as_names}
        for word, has_title, has_capital in sorted(uses):
            readings = self._names.readings(word)
            if word in explained:
                continue
            for name, distance in readings.items():
                is_nickname = name in self._names.nicknames_of(word)
                if name in explained or (distance and not (has_title or is_nickname)):
                    continue
                for person in self._listed_bearers.get(name, ()):
                    values = {*map(squeezed, person.values.values())} - of_others - {""}
                    has_value = any(value in text.letters for value in values)
                    if self._names.is_surname(name, person) and (has_title or not distance):
                        found.add(person, f"{NEAR_MISS}the surname alone")
                    elif (has_capital and not found.staying) or has_value:
                        found.add(person, f"{NEAR_MISS}the given name alone")

    def _ids(self, text: _Text) -> Iterator[tuple[Person, bool]]:
        """Yield the owner of each number that may be an id, and whether the text calls it one."""
        for place, word in enumerate(text.words):
            if word[0].isdecimal() and (owners := self._by_number.get(word.lstrip("0"))):
                before = [text.word(place - back) for back in (1, 2, 3)]
                if any(map(_OTHER_NUMBERS.match, before[:2])):
                    continue
                is_labelled = before[0] in _NUMBER_SIGNS or any(map(_BEFORE_AN_ID.match, before))
                is_part = before[0].isdecimal() or text.word(place + 1).isdecimal()
                is_long = len(word) >= 4 and not re.fullmatch(r"(19|20)\d\d", word)
                if (is_labelled and not before[0].isdecimal()) or (is_long and not is_part):
                    yield from ((person, is_labelled) for person in owners)


def _places(spelling: Spelling, text: _Text, start: int, end: int) -> range | None:
    """Return the places of the words that hold a match, or None if it is there by chance."""
    letters, edges = spelling.letters, text.edges
    if len(letters) < _SAFE_LENGTH and text.letters[start:end] != letters:
        return None
    places = range(bisect_right(edges, start) - 1, bisect_left(edges, end))
    # A country code may be joined to a phone number.
    is_number = spelling.whole and letters.isdecimal() and len(letters) >= _SAFE_LENGTH
    is_bounded = (is_number or edges[places.start] == start) and edges[places.stop] == end
    if not is_bounded and len(letters) < _UNIQUE_LENGTH:
        return None
    if spelling.kind != NAME:
        return places
    if len(places) == 1:
        return None if text.words[places.start] in common_words() else places
    return places if spelling.whole else None  # an initial that stands apart makes a pair
