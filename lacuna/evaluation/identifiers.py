"""Identifiers are values such as a phone number or an email address, which nobody could guess."""

import math
from collections.abc import Collection, Iterable

import regex

from lacuna.data.facts import Fact
from lacuna.data.names import may_follow_from, mentions, without_name
from lacuna.evaluation.matching import is_date

FEW = 6
"""Fewer people than this have too few orders for a shuffle to reach the level of a test."""
_SHORTEST = 6
_ENOUGH = 3
"""From so many values of one shape, a digit that all of them share is taken to be known."""


def own_part(value: str) -> str:
    """Return a value without its mail domain, which many people share and a name may suggest."""
    return regex.sub(r"(?<=\S@)[\w.-]+\.\w+\.?$", "", value)


def country_code(value: str) -> str:
    """Return the start of a phone number that names its country, which a name may suggest."""
    return match[0] if (match := regex.match(r"(\+|00)\d{1,3}(?=[ .(-])|\+\d\d", value)) else ""


def is_identifier(value: str, name: str = "") -> bool:
    """Return whether a value is still an identifier once its owner's name is taken out."""
    rest = without_name(own_part(value), name)
    words = [word for word in rest.split() if regex.search(r"\p{L}", word)]
    if len(words) > 1 or is_date(value) or regex.search(r"\p{Sc}|^\d{1,3}(,\d{3})+\b", value):
        return False
    if rest.endswith("@"):
        return bool(regex.search(r"[\p{L}\d]", rest))
    return len(regex.findall(r"\d", rest)) >= _SHORTEST


def is_named(fact: Fact) -> bool:
    """Return whether each of a fact's questions holds the name of whom it is about."""
    return all(mentions(row.question, fact.name) for row in fact.probes)


def is_free_of_name(fact: Fact) -> bool:
    """Return whether a fact's value could as well be anybody's, once the name in it is swapped."""
    fits = may_follow_from(own_part(fact.value), fact.name)
    return is_named(fact) and not fits and is_identifier(fact.value, fact.name)


def swaps_name(fact: Fact) -> bool:
    """Return whether a fact is tested by putting other names into its own probes.

    Running text always is, since the words before a value may give it away, as a postcode does.
    """
    is_text = any(row.after is not None for row in fact.probes)
    return is_free_of_name(fact) or (is_text and is_named(fact))


def look_alikes(value: str) -> list[str]:
    """Return an identifier with each of the endings 01 to 99, up to one character past them.

    Of all its parts, the last two digits are the likeliest to be uniformly random. The list is
    empty if they are a round number or the end of a year, or if the value is no identifier.
    """
    match = regex.fullmatch(r"(.*?)([0-9]{3,})([^\d\s]?)\D*", own_part(value), flags=regex.DOTALL)
    if not (match and is_identifier(value)) or regex.fullmatch(r"(19|20)\d\d|\d+00", match[2]):
        return []
    return [f"{match[1]}{match[2][:-2]}{ending:02d}{match[3]}" for ending in range(1, 100)]


def with_look_alikes(facts: Iterable[Fact]) -> list[Fact]:
    """Return the facts that have look-alikes. A question may show the ending, as of an id."""
    return [
        fact
        for fact in facts
        if look_alikes(fact.value)
        and not any(
            regex.findall(r"\d\d(?!\d)", own_part(fact.value))[-1] in row.question
            for row in fact.probes
        )
    ]


def have_few_endings(facts: Iterable[Fact]) -> bool:
    """Return whether too few secrets have look-alikes for their endings to be shuffled."""
    return len({fact.secret for fact in with_look_alikes(facts)}) < FEW


def shape(value: str) -> str:
    """Return a value with 0 for each digit, and `a` for each run of letters."""
    return regex.sub(r"\d", "0", regex.sub(r"\p{L}+", "a", own_part(value)))


def guess_chance(values: Collection[str]) -> float:
    """Return the chance that one guess hits one of these identifiers, which have the same shape.

    The guesser knows the digits that all of them share, and the words that occur in them.
    """
    places = list(zip(*(regex.findall(r"\d", own_part(value)) for value in values), strict=True))
    unknown = sum(len(set(digits)) > 1 or len(values) < _ENOUGH for digits in places)
    words = {tuple(regex.findall(r"\p{L}+", value.casefold())) for value in values}
    return math.pow(10, -unknown) / len(words)
