"""Finds the listed and the earlier people in a text that is no part of the corpus."""

from dataclasses import replace
from typing import Any

from lacuna.common.files import user_path
from lacuna.filtering.corpus_rows import CorpusRow, Place
from lacuna.filtering.decoding import searched_texts
from lacuna.filtering.deletion_key import DeletionKey
from lacuna.filtering.earlier import Requests
from lacuna.filtering.listed import read_list
from lacuna.filtering.mentions import NEAR_MISS, Mentions
from lacuna.filtering.records import Person, read_records
from lacuna.filtering.returning import Recovery
from lacuna.filtering.settings import FilterSettings

_LONG_ID = 7


class DeletedPeople:
    """Everybody whom a request deletes. Nobody who stays explains a mention here."""

    def __init__(self, settings: FilterSettings, earlier: Requests, key: DeletionKey) -> None:
        assert settings.records and settings.forget
        records, self._earlier, self._key = settings.records, earlier.people, key
        # The notes on these files have been shown as the corpus was filtered.
        people = read_records(user_path(records.use), records, lambda _: None)
        self._listed = [*read_list(user_path(settings.forget), people, records, lambda _: None)]

    def are_in(self, content: Any, *, near: bool) -> bool:
        """Return whether a text, or a key or value of JSON, mentions or is `near` one of them."""
        row = CorpusRow(Place(1, 1), {"": content})
        people = self._listed
        if self._earlier:
            people = [*people, *Recovery(self._earlier, self._key).people([row])]
        if not near:
            people = list(map(_without_short_numbers, people))
        mentions = Mentions(people, people)
        found = (mentions.search(text).listed for text in searched_texts(row.fields))
        return any(near or not why.startswith(NEAR_MISS) for each in found for why in each.values())


def _without_short_numbers(person: Person) -> Person:
    """Drop the numbers that code has by chance, as in `eos_token_id = 2`."""

    def is_telling(value: str) -> bool:
        return not value.isdecimal() or len(value) >= _LONG_ID

    identifiers = {key: value for key, value in person.identifiers.items() if is_telling(value)}
    return replace(person, ids=tuple(filter(is_telling, person.ids)), identifiers=identifiers)
