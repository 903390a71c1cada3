"""The file requests.json, by which a later deletion keeps the earlier people out.

It holds keyed hashes of their names and identifiers, and no value. A later command hashes the words
of the records and of the corpus with the same key, and so finds the people again.
"""

import hashlib
import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from lacuna.common.errors import InputError
from lacuna.common.files import hash_file, read_versioned, user_path
from lacuna.filtering.decoding import lower_words
from lacuna.filtering.deletion_key import DeletionKey, key_file
from lacuna.filtering.output_names import CONFIG_KEY, REQUESTS
from lacuna.filtering.records import Person, column_of, name_key
from lacuna.filtering.spellings import (
    ID,
    NAME,
    partial_spellings,
    phone_digits,
    squeezed,
    whole_spellings,
)

_FORMAT_VERSION = 2
_PHONE_DIGITS = 9
"""The last digits of a number are the same with any country code or trunk prefix."""


def identifier_key(value: str) -> str:
    return phone_digits(value)[-_PHONE_DIGITS:] or squeezed(value)


def plain_digest(text: str) -> str:
    """Return the hash without a key that format 1 stored. The migration puts the key over it."""
    return hashlib.sha256(name_key(text).encode()).hexdigest()


class DeletedPerson(BaseModel, frozen=True):
    names: tuple[tuple[str, ...], ...] = ()
    """The hashes of the words of each name, and of each spelling of it that the corpus had."""
    identifiers: dict[str, str] = {}
    """Maps the hash of each id and identifier to its column."""
    parts: tuple[str, ...] = ()
    """The hashes of what else may be written as one word, such as `wtarn` or a user name."""
    whole_name: str | None = None
    """From format 1: the hash of the whole name's `plain_digest`."""
    marks: tuple[str, ...] = ()
    """From format 1: the hashes of four digits of each identifier's `plain_digest`."""

    @classmethod
    def of(cls, person: Person, spellings: Iterable[str] = ()) -> "DeletedPerson":
        """Describe a person in plain text, which only `under` makes fit to be stored."""
        names = (tuple(lower_words(name)) for name in (*person.all_names, *sorted(spellings)))
        columns = {value: column_of(key) for key, value in person.identifiers.items()}
        columns |= dict.fromkeys(person.ids, ID)
        identifiers = {identifier_key(value): column for value, column in columns.items()}
        forms = (*whole_spellings(person), *partial_spellings(person))
        parts = sorted({form.letters for form in forms if form.kind == NAME or not form.whole})
        distinct = tuple(filter(None, dict.fromkeys(names)))
        return cls(names=distinct, identifiers=identifiers, parts=tuple(parts))

    def under(self, key: DeletionKey) -> "DeletedPerson":
        return DeletedPerson(
            names=tuple(tuple(map(key.hash, words)) for words in self.names),
            identifiers={key.hash(value): column for value, column in self.identifiers.items()},
            parts=tuple(map(key.hash, self.parts)),
            whole_name=self.whole_name and key.hash(self.whole_name),
            marks=tuple(map(key.hash, self.marks)),
        )


class Requests(BaseModel):
    """Everybody who has been deleted from a model."""

    format_version: int = _FORMAT_VERSION
    key: str = ""
    """The id of the key."""
    people: list[DeletedPerson] = []
    rows: list[str] = []
    """The hash of the sentences of each row that was left out."""
    documents: list[str] = []
    """From format 1: the hash of the `plain_digest` of each document as the model read it."""

    @classmethod
    def read(cls, file: Path) -> "Requests":
        data = read_versioned(file, _FORMAT_VERSION)
        if data["format_version"] == 1:
            people = [DeletedPerson(whole_name=p["name"], marks=p["marks"]) for p in data["people"]]
            return cls(people=people, documents=data["documents"]).under(DeletionKey.read_or_make())
        requests, key = cls.model_validate(data), DeletionKey.read()
        if not key or key.id != requests.key:
            cause = "is not the key" if key else "is missing, and is the key"
            raise InputError(
                f"{file}: {key_file()} {cause} under which these people were deleted. Without it "
                "they would be trained back in, so set LACUNA_KEY_FILE to a copy of that key"
            )
        return requests

    def under(self, key: DeletionKey) -> "Requests":
        """Replace each word, value and plain hash by its keyed hash."""
        return Requests(
            key=key.id,
            people=[person.under(key) for person in self.people],
            rows=list(map(key.hash, self.rows)),
            documents=list(map(key.hash, self.documents)),
        )

    def joined(self, other: "Requests") -> "Requests":
        people = {person.model_dump_json(): person for person in (*self.people, *other.people)}
        return Requests(
            key=self.key or other.key,
            people=list(people.values()),
            rows=sorted({*self.rows, *other.rows}),
            documents=sorted({*self.documents, *other.documents}),
        )


def requests_of(folder: Path) -> Requests:
    """Read the requests of a model or of an output of `lacuna forget`. Another model has none."""
    wanted = None
    if (config := folder / "config.json").is_file():
        with suppress(ValueError):  # whoever loads the model refuses such a file
            wanted = json.loads(config.read_bytes()).get(CONFIG_KEY)
    for file in (folder / REQUESTS, folder.resolve().parent / REQUESTS):
        if file.is_file() and (hash_file(file) == wanted if wanted else file.parent == folder):
            return Requests.read(file)
    if wanted:
        cause = f"people have been deleted from this model, but their {REQUESTS} is not here"
        raise InputError(f"{folder}: {cause}; copy it from the output of `lacuna forget`")
    return Requests()


def named_requests(use: str | None, base: Path) -> Requests:
    """Read the requests of the output that the key `earlier` names, if it names any."""
    if not use:
        return Requests()
    if not (requests := requests_of(user_path(use, base))).people:
        raise InputError(f"{use}: is no output of `lacuna forget` that holds a {REQUESTS}")
    return requests
