"""Puts another name into a question or a value, so that the two can be told apart."""

from collections.abc import Iterable
from functools import lru_cache
from random import Random
from unicodedata import normalize

import regex

_LETTERS = regex.compile(r"\p{L}+")
_ADDRESS = regex.compile(r"[@\d]|\w[._]\w")
_SHORTEST = 3
"""Fewer letters than this occur in a value by chance."""


def mentions(text: str, name: str) -> bool:
    """Return whether a text holds a whole name, and more than that."""
    return bool(name.strip()) and text != name and bool(_whole(name).search(text))


def end_of_name(text: str, name: str) -> int | None:
    """Return where the first mention of a whole name ends."""
    return found.end() if (found := _whole(name).search(text)) else None


def asked_about(question: str, name: str, other: str) -> str:
    """Return a text about `name` as one about `other`, also where it has a part of the name.

    Whatever of the name stayed would make the owner's own name fit the text best.
    """
    if name == other:
        return question
    given, *_, family = other.split() * 2

    def part(found: regex.Match) -> str:
        word = found[0]
        if _ADDRESS.search(word):
            return renamed(word, name, other)
        return _LETTERS.sub(lambda run: half(run[0]), word)

    def half(run: str) -> str:
        form = _form_of(run, name) if len(run) >= _SHORTEST and not run.islower() else None
        return _in_case_of(run, (family, given)[form]) if form in (0, 1) else run

    texts = [regex.sub(r"\S+", part, text) for text in _whole(name).split(question)]
    names = [other if f == name else _in_case_of(f, other) for f in _whole(name).findall(question)]
    return "".join(text + new for text, new in zip(texts, [*names, ""], strict=True))


def _in_case_of(model: str, text: str) -> str:
    return text.upper() if model.isupper() else text.lower() if model.islower() else text


def renamed(value: str, name: str, other: str) -> str:
    """Return a value as it would be for `other`: `jsmith42` becomes `mjones42`."""
    if name == other or not holds_name(value, name):
        return value
    new = _spellings(other)

    def replaced(run: regex.Match) -> str:
        if (form := _form_of(run[0], name)) is None:
            return run[0]
        upper = run[0].isupper() and len(run[0]) > 1
        return new[form].upper() if upper else new[form].title() if run[0].istitle() else new[form]

    return _LETTERS.sub(replaced, value)


def holds_name(value: str, name: str) -> bool:
    """Return whether a word of a value is made of a name. An initial alone does not count."""
    return any(len(run) > 1 and _form_of(run, name) is not None for run in _LETTERS.findall(value))


def without_name(value: str, name: str) -> str:
    """Return what is left of a value once the words that are made of the name are taken out."""
    if not holds_name(value, name):
        return value
    return _LETTERS.sub(lambda run: run[0] if _form_of(run[0], name) is None else "", value)


def may_follow_from(value: str, name: str) -> bool:
    """Return whether a value may depend on a name in a way that `renamed` cannot imitate.

    That is so for a nickname beside the surname, a shortened name, and a name in another script.
    """
    rest = [_plain(run) for run in _LETTERS.findall(without_name(value, name))]
    if holds_name(value, name) or regex.search(r"[\p{L}--\p{Latin}]", name, flags=regex.V1):
        return bool(rest)
    words = [word for word in map(_plain, _LETTERS.findall(name)) if len(word) >= _SHORTEST]
    return any(
        word[:4] in run or (run in word[:4] and len(run) > 2) for run in rest for word in words
    )


def strangers(count: int, known: Iterable[str], seed: int) -> list[str]:
    """Invent names that share no word with any of the `known` ones."""
    from faker.providers.person.en_US import Provider  # slow to import

    taken, random = {word for name in known for word in name.casefold().split()}, Random(seed)
    given, family = (
        [word for word in words if word.casefold() not in taken] or ["Doe"]
        for words in (Provider.first_names, Provider.last_names)
    )
    return [f"{random.choice(given)} {random.choice(family)}" for _ in range(count)]


@lru_cache(maxsize=1 << 12)
def _whole(name: str) -> regex.Pattern:
    return regex.compile(rf"(?<!\p{{LC}}){regex.escape(name)}(?!\p{{LC}})", regex.IGNORECASE)


def _plain(word: str) -> str:
    """Return a word's letters in lower case, without accents."""
    return "".join(_LETTERS.findall(normalize("NFKD", word.casefold())))


@lru_cache(maxsize=1 << 12)
def _spellings(name: str) -> tuple[str, ...]:
    """Return the words that addresses and user names make of a name, in one order for all names."""
    words = [word for word in map(_plain, name.split()) if word] or [""]
    given, family = words[0], words[-1]
    joined = given + family, family + given, given[:1] + family, family + given[:1]
    return family, given, *joined, given + family[:1], given[:1], family[:1]


def _form_of(run: str, name: str) -> int | None:
    spellings = _spellings(name)
    return spellings.index(word) if (word := _plain(run)) in spellings else None
