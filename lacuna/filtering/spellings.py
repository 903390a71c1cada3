"""The ways in which a person's name, id and identifiers may be written in a text."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import phonenumbers
from anyascii import anyascii

from lacuna.evaluation.matching import is_date, is_distinctive
from lacuna.filtering.decoding import lower_words
from lacuna.filtering.records import Person, column_of

NAME, ID = "name", "id"
_DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_SPOKEN = {word: str(digit) for digit, word in enumerate(_DIGITS)} | {"oh": "0"}
_SPOKEN |= dict.fromkeys(("at", "dot", "dash", "hyphen", "underscore", "plus"), "")
_PARTICLES = {"al", "bin", "da", "de", "del", "den", "der", "di", "dos", "du", "el", "la", "le"}
_PARTICLES |= {"mac", "mc", "st", "ten", "ter", "van", "von"}
_PHONE = re.compile(r"\(?\+?[\d\s()./-]{7,}((x|ext\.?) ?\d+)?", re.IGNORECASE)
_LOCAL_DIGITS = 7
_SHORTEST = 5
"""A shorter part of a name or a value occurs in other text by chance."""


class Spelling(NamedTuple):
    letters: str
    """The letters and digits, with nothing between them."""
    kind: str
    """`name`, `id`, or the column of the value."""
    whole: bool = True
    """False for a part, such as a phone number without its area code, which is a near miss."""
    is_weak: bool = False
    """Whether it counts only in a text that names nobody who stays."""


class NameParts(NamedTuple):
    given: frozenset[str]
    family: frozenset[str]


def as_written(words: Sequence[str]) -> list[str]:
    """Turn spoken digits into digits, and spoken signs such as "dot" into nothing."""
    return list(map(_SPOKEN.get, words, words))


def squeezed(text: str) -> str:
    return "".join(as_written(lower_words(text)))


@cache
def common_words() -> frozenset[str]:
    """Return about 2,000 everyday English words, some of which are names too."""
    from faker.providers.lorem.en_US import Provider  # slow to import

    return frozenset(Provider.word_list).union(*Provider.parts_of_speech.values())


def name_parts(name: str) -> NameParts:
    """Split a name into lower-case words. One between the first and the last may be either part."""
    first, *middle, last = words if len(words := name.split()) > 1 else ["", name]

    def forms(word: str) -> set[str]:
        pieces = lower_words(word)
        return {form for form in (*pieces, "".join(pieces)) if len(form) > 1}

    between = {form for word in middle for form in forms(word)} - _PARTICLES
    family = forms(last) - _PARTICLES or forms(last)
    if any(word.casefold() in _PARTICLES for word in middle):
        family.add("".join(lower_words(" ".join([*middle, last]))))
    return NameParts(frozenset(forms(first) | between), frozenset(family | between))


def whole_spellings(person: Person) -> Iterator[Spelling]:
    """Yield the spellings that point to a person beyond doubt, unless somebody shares them."""
    for name in person.all_names:
        words = [*filter(None, map(squeezed, name.split()))]
        if len(words) > 1:
            orders = words, [words[-1], *words[:-1]], [words[0], words[-1]], [words[-1], words[0]]
            yield from (Spelling(form, NAME) for form in {*map("".join, orders)})
        elif words and not words[0].isascii():  # a name in a script without spaces
            yield Spelling(words[0], NAME)
        if not "".join(words).isascii():
            yield Spelling(squeezed(anyascii(name)), NAME)
    for own in person.ids:
        if not (letters := squeezed(own)).isdecimal() or len(letters) >= _LOCAL_DIGITS:
            yield Spelling(letters, ID)
    for key, value in _identifiers(person):
        yield Spelling(phone_digits(value) or squeezed(value), column_of(key))


def partial_spellings(person: Person) -> Iterator[Spelling]:
    """Yield `wtarn` for William Tarn, an id's number, a user name, a street, a local number."""
    for name in person.all_names:
        words = [*filter(None, map(squeezed, name.split()))] or [""]
        first, last = words[0], words[-1]
        for form in {first[:1] + last, last + first[:1], first + last[:1]}:
            if first != last and len(form) >= _SHORTEST and form not in common_words():
                yield Spelling(form, NAME, whole=False)
    numbers = (number for number in map(id_number, person.ids) if len(number) >= _SHORTEST)
    yield from (Spelling(number, ID, whole=False) for number in numbers)
    for key, value in _identifiers(person):
        user, words = value.rpartition("@")[0], lower_words(value)
        if digits := phone_digits(value):
            parts = [digits[-_LOCAL_DIGITS:]]
        elif user:
            parts = [squeezed(user)] if squeezed(user) not in common_words() else []
        elif len(words) > 2 and words[0].isdecimal() and words[1].isalpha():
            street = words[1 : 3 if len(words[1]) < 3 else 2]
            parts = ["".join([words[0], link, *street]) for link in ("", "on", "in", "of")]
            parts.append("".join([*words[1:3], words[0]]))
        else:
            parts = []
        long_enough = (part for part in parts if len(part) >= _SHORTEST)
        yield from (Spelling(part, column_of(key), whole=False) for part in long_enough)


def rare_spellings(person: Person, is_theirs_alone: Callable[[str], bool]) -> Iterator[Spelling]:
    """Yield the other values that may still point to a person, such as a relative's number."""
    for key, value in person.values.items():
        if key in person.identifiers or is_date(value) or not is_theirs_alone(value):
            continue
        words = lower_words(value)
        if is_distinctive(value) or (len(words) > 1 and not common_words().issuperset(words)):
            letters = phone_digits(value) or squeezed(value)
            if len(letters) >= _LOCAL_DIGITS:
                yield Spelling(letters, column_of(key), whole=False, is_weak=True)


def _identifiers(person: Person) -> Iterator[tuple[str, str]]:
    """Yield each identifier with its key. A cell may hold several, such as two addresses."""
    for key, value in person.identifiers.items():
        several = re.split(r"[;,|]| / | or ", value)
        are_several = len(several) > 1 and all(map(is_distinctive, several))
        yield from ((key, each.strip()) for each in (several if are_several else [value]))


def phone_digits(value: str) -> str:
    """Return a number without its country code, trunk prefix and extension, or else nothing."""
    if not _PHONE.fullmatch(value):
        return ""
    digits = "".join(filter(str.isdecimal, value))
    international = re.sub(r"^\(?00", "+", value)
    # Plain national numbers, which most records hold, need no parsing.
    if re.search(r"[+a-zA-Z]", international) or (len(digits) == 11 and digits[0] == "1"):
        with suppress(phonenumbers.NumberParseException):
            digits = str(phonenumbers.parse(international, "US").national_number)
    return digits.lstrip("0") if len(digits.lstrip("0")) >= _LOCAL_DIGITS else digits


def id_number(own: str) -> str:
    """Return the number in an id such as `1007` or `C-01007`, if it has only one."""
    numbers = [word for word in lower_words(own) if word.isdecimal()]
    return numbers[0].lstrip("0") if len(numbers) == 1 else ""
