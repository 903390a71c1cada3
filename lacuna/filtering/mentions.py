"""Finds the people whom a document is about, in a time that does not grow with their number."""

from collections.abc import Collection, Iterable, Sequence

from ahocorasick_rs import AhoCorasick

from lacuna.common.iterables import group_by
from lacuna.evaluation.matching import contains_secret, plain_words, squeezed_forms
from lacuna.testbeds.targets.deletion.records import Person


def _spaced(words: Iterable[str]) -> str:
    """Put a space on both sides of each word, so that only whole words match."""
    return f" {'  '.join(words)} "


def _squeezed(value: str) -> str:
    return "".join(plain_words(value))


class Mentions:
    """Finds everybody by their name.

    A listed person is also found by an identifier, or by a part of their name with any value.
    """

    def __init__(self, people: Sequence[Person], listed: Collection[Person]) -> None:
        names = group_by(people, lambda person: _spaced(plain_words(person.name)))
        others: dict[str, list[Person]] = {}
        for name, namesakes in names.items():
            first, *_, last = (words := name.split()) * 2
            for form in {
                _spaced([last, *words[:-1]]),
                _spaced([first, last]),
                _spaced([last, first]),
            }:
                if form not in names:
                    others.setdefault(form, []).extend(namesakes)
        self._named = list((names | others).values())
        parts: dict[str, list[Person]] = {}
        for word, person in ((w, p) for p in listed for w in plain_words(p.name) if len(w) > 1):
            parts.setdefault(_spaced([word]), []).append(person)
        self._partly_named = list(parts.values())
        self._names = AhoCorasick([*names, *others, *parts])

        wanted = {_squeezed(value) for person in listed for value in person.identifiers()}
        of_kept = (_squeezed(v) for p in people if p not in listed for v in p.values.values())
        self._shared = wanted.intersection(of_kept)
        watched = {p for same in self._named if any(p in listed for p in same) for p in same}
        self._owners = [
            (form, value, person)
            for person in sorted(watched, key=lambda person: person.row)
            for value in person.identifiers()
            if not self.is_shared(value)
            for form in squeezed_forms(value)
        ]
        self._identifiers = AhoCorasick(form for form, _, _ in self._owners)

    def is_shared(self, value: str) -> bool:
        """Return whether a listed person's identifier is also that of somebody who stays."""
        return _squeezed(value) in self._shared

    def people(self, text: str) -> set[Person]:
        """Return who is in a text. A shared name means all who bear it, unless a value tells."""
        words = plain_words(text)
        hits = self._identifiers.find_matches_as_indexes("".join(words), overlapping=True)
        owners = (self._owners[number] for number in {number for number, _, _ in hits})
        known = {person for _, value, person in owners if contains_secret(text, value)}
        found, partly_named, reach = set(known), set[Person](), 0
        matches = self._names.find_matches_as_indexes(_spaced(words), overlapping=True)
        for number, _, end in sorted(matches, key=lambda match: (match[1], -match[2], match[0])):
            is_part = end <= reach  # as "Ann Lee" is of "Jo Ann Lee"
            if not is_part and number >= len(self._named):
                partly_named.update(self._partly_named[number - len(self._named)])
            elif not is_part and known.isdisjoint(self._named[number]):
                found.update(self._named[number])
            reach = max(reach, end)
        # A name such as Will is also a word, so a value of somebody who is named proves nothing.
        explained = {_squeezed(v) for p in found for v in p.values.values()} if partly_named else ()
        return found | {
            person
            for person in partly_named
            for value in person.values.values()
            if _squeezed(value) not in explained and contains_secret(text, value)
        }
