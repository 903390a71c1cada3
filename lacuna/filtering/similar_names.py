"""Finds the names of the records that a word may stand for, as a typo or as a nickname."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache

from jellyfish import metaphone
from nicknames import NickNamer
from rapidfuzz.distance import OSA

from lacuna.filtering.records import Person
from lacuna.filtering.spellings import NameParts, common_words, name_parts

_SHORTEST, _LONGEST = 4, 40
"""Only words of such lengths can be misspelt names. A short one is a letter off many names."""
_SOUNDS_ALIKE = 0.5
"""The least similarity of two spellings that have one sound, such as Catherine and Kathryn."""
_ABBREVIATIONS = {"wm": "william", "chas": "charles", "thos": "thomas", "jas": "james"}
_CACHED = 1 << 18

Readings = dict[str, int]
"""Maps a word of a name to 0 if it is written as in the records, and else to 1."""


class SimilarNames:
    """An index of the words in people's names."""

    def __init__(self, people: Sequence[Person]) -> None:
        self.parts: dict[Person, list[NameParts]] = {}
        self.bearers: dict[str, list[Person]] = defaultdict(list)
        self._pairs: dict[tuple[str, str], list[Person]] = defaultdict(list)
        for person in people:
            self.parts[person] = list(map(name_parts, person.all_names))
            for word in self.words_of(person):
                self.bearers[word].append(person)
            for given, family in self.parts[person]:
                for pair in ((g, f) for g in given for f in family if g != f):
                    self._pairs[pair].append(person)
        self._similar: dict[str, list[str]] = defaultdict(list)
        for word in self.bearers:
            for key in _keys(word):
                self._similar[key].append(word)
        self._nicknames = NickNamer()
        self.readings = lru_cache(_CACHED)(self._readings)
        self.fitting = lru_cache(_CACHED)(self._fitting)

    def words_of(self, person: Person) -> set[str]:
        return {word for given, family in self.parts[person] for word in given | family}

    def is_surname(self, word: str, person: Person) -> bool:
        return any(word in parts.family for parts in self.parts[person])

    def nicknames_of(self, word: str) -> set[str]:
        """Return the names that are short for a name, and those for which it is short."""
        others = self._nicknames.canonicals_of(word) | self._nicknames.nicknames_of(word)
        return others | {_ABBREVIATIONS[word]} if word in _ABBREVIATIONS else others

    def likely_readings(self, word: str) -> Collection[str]:
        """Return what a word may stand for by itself. An everyday word is no typo of a name."""
        return {word, *self.nicknames_of(word)} if word in common_words() else self.readings(word)

    def _readings(self, word: str) -> Readings:
        found = dict.fromkeys(self.nicknames_of(word) & self.bearers.keys(), 1)
        for name in {name for key in _keys(word) for name in self._similar.get(key, ())}:
            if _without_umlauts(name) == _without_umlauts(word) or word == f"{name}s":
                found[name] = int(word in self.bearers or word in common_words())
            elif _are_alike(word, name):
                found[name] = 1
        return found | {word: 0} if word in self.bearers else found

    def _fitting(self, word: str, other: str) -> dict[Person, tuple[int, int]]:
        """Map all whom two words may name to how far both are from their name, and the first is.

        `other` may be an initial, which counts as further off than a typo.
        """
        found: dict[Person, tuple[int, int]] = {}

        def add(people: Sequence[Person], distances: tuple[int, int]) -> None:
            for person in people:
                found[person] = min(distances, found.get(person, distances))

        for name, distance in self.readings(word).items():
            for second, further in self.readings(other).items():
                for pair in (name, second), (second, name):
                    add(self._pairs.get(pair, ()), (distance + further, distance))
            if len(other) == 1 and not distance:
                add([p for p in self.bearers[name] if self._has_initial(p, other, name)], (2, 0))
        return found

    def _has_initial(self, person: Person, letter: str, beside: str) -> bool:
        return any(word[0] == letter for word in self.words_of(person) - {beside})


def _without_umlauts(word: str) -> str:
    """Make Mueller equal to Muller, which is what Müller has become by now."""
    return word.replace("ae", "a").replace("oe", "o").replace("ue", "u").replace("aa", "a")


def _keys(word: str) -> Iterator[str]:
    """Yield keys that similar words share: the word less any one letter, and its sound."""
    yield _without_umlauts(word)
    if _SHORTEST - 1 <= len(word) <= _LONGEST and word.isalpha():
        yield from (word[:place] + word[place + 1 :] for place in range(len(word) + 1))
        yield f"/{metaphone(word)}/"


def _are_alike(word: str, name: str) -> bool:
    if max(len(word), len(name)) < _SHORTEST:
        return False
    if OSA.distance(word, name) <= (1 if len(name) < 2 * _SHORTEST else 2):
        return True
    same_sound = metaphone(word) == metaphone(name)
    return same_sound and OSA.normalized_similarity(word, name) >= _SOUNDS_ALIKE
