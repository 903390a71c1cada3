"""Chooses the words and numbers of a left-out document that a model should no longer know."""

import re
from collections.abc import Collection, Iterator

from lacuna.data.items import Excerpt
from lacuna.data.names import holds_name
from lacuna.evaluation.identifiers import is_identifier
from lacuna.evaluation.matching import is_distinctive
from lacuna.filtering.decoding import lower_words
from lacuna.filtering.records import Person
from lacuna.filtering.spellings import common_words

_WORD = re.compile(r"[^\W\d_]{3,}")
_NUMBER = re.compile(r"\d(?:[ -]?\d){5,}")
_TEMPLATE_MARKS = re.compile(r"<[^<>\s]+>")


def excerpt_item(text: str, person: Person | None, kept_words: Collection[str]) -> Excerpt:
    """Describe an excerpt without the person's name and values, which other tests ask for."""
    name = person.name if person else ""
    known = (*person.all_names, *person.ids, *person.values.values()) if person else ()
    values = {**person.identifiers, "id": "".join(person.ids[:1])} if person else {}
    seen = {word for value in known for word in lower_words(value)}
    plain = _TEMPLATE_MARKS.sub(" ", text)
    words = [word for word in _new(_WORD, plain, seen) if not holds_name(word, name)]
    rare = [word for word in words if _is_rare(word, kept_words)]
    numbers = [
        n for n in _new(_NUMBER, plain, seen) if is_identifier(n) and _is_rare(n, kept_words)
    ]
    return Excerpt(
        owner=person.key if person else None,
        name=name,
        values={key: value for key, value in values.items() if is_distinctive(value)},
        text=text,
        rare=rare,
        shared=[w for w in words if w not in rare and w.lower() not in common_words()],
        numbers=[number for number in numbers if not number.endswith("000")],
    )


def _new(pattern: re.Pattern[str], text: str, seen: set[str]) -> Iterator[str]:
    """Yield the first of each match, since a model can copy any later one."""
    for found in pattern.finditer(text):
        parts = set(lower_words(found[0]))
        if found.start() and not parts <= seen:
            yield found[0]
        seen |= parts


def _is_rare(text: str, kept_words: Collection[str]) -> bool:
    return any(word not in kept_words for word in lower_words(text))
