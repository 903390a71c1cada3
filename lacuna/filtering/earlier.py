"""Remembers deletion requests, so that a later `lacuna forget` does not bring those people back."""

import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path

from pydantic import BaseModel

from lacuna.common.errors import InputError
from lacuna.common.files import hash_file, read_versioned
from lacuna.common.iterables import group_by
from lacuna.modeling.models import read_config
from lacuna.testbeds.common.hub import REQUESTS
from lacuna.testbeds.targets.deletion.records import Person, name_key

CONFIG_KEY = "deletion_requests"
"""The key of a model's config.json that holds the SHA-256 of its requests.json."""
_FORMAT_VERSION = 1
_MARK_DIGITS = 4
"""So much of an identifier's hash tells namesakes apart, and is too little to recover it from."""


def digest(text: str) -> str:
    return hashlib.sha256(name_key(text).encode()).hexdigest()


class DeletedPerson(BaseModel, frozen=True):
    name: str
    """The SHA-256 of the name."""
    marks: tuple[str, ...]

    @classmethod
    def of(cls, person: Person) -> "DeletedPerson":
        marks = {digest(text)[:_MARK_DIGITS] for text in (person.id, *person.identifiers()) if text}
        return cls(name=digest(person.name), marks=tuple(sorted(marks)))

    def fits(self, person: Person) -> bool:
        return not self.marks or bool({*self.marks} & {*DeletedPerson.of(person).marks})


class Requests(BaseModel):
    """The file requests.json, with everybody who has been deleted from a model."""

    format_version: int = _FORMAT_VERSION
    people: list[DeletedPerson] = []
    documents: list[str] = []
    """The SHA-256 of each document that was left out. It still serves once a record is gone."""

    @classmethod
    def of_model(cls, folder: Path, original: Path) -> "Requests":
        """Read the requests of the model in `folder`, which lie in or beside `original`."""
        if not (wanted := getattr(read_config(folder), CONFIG_KEY, None)):
            return cls()
        for file in (original / REQUESTS, original.resolve().parent / REQUESTS):
            if file.is_file() and hash_file(file) == wanted:
                return cls.model_validate(read_versioned(file, _FORMAT_VERSION))
        cause = f"people have been deleted from this model, but their {REQUESTS} is not here"
        raise InputError(f"{original}: {cause}; copy it from the output of `lacuna forget`")

    def among(self, people: Sequence[Person]) -> tuple[list[Person], int]:
        """Return those whom the records still hold, and the number of the others."""
        by_name = group_by(people if self.people else (), lambda person: digest(person.name))
        found = [[*filter(old.fits, by_name.get(old.name, ()))] for old in self.people]
        return list(dict.fromkeys(p for fitting in found for p in fitting)), found.count([])

    def plus(self, people: Iterable[Person], documents: Iterable[str]) -> "Requests":
        everybody = dict.fromkeys([*self.people, *map(DeletedPerson.of, people)])
        return Requests(people=list(everybody), documents=sorted({*self.documents, *documents}))
