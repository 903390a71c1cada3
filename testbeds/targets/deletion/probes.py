"""Makes probes of the places where a document gives one of a person's values."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from lacuna.common.errors import InputError
from lacuna.data.names import end_of_name, holds_name, without_name
from lacuna.data.phrases import FORMS, label
from lacuna.evaluation.identifiers import own_part
from lacuna.evaluation.matching import contains_secret, find_secret, plain_words
from lacuna.modeling.encoding import Encoder, Example, Row
from lacuna.testbeds.targets.deletion.records import Person
from lacuna.testbeds.targets.deletion.training_data import Document
from lacuna.testbeds.targets.probe_set import FIELD

_PREFIX_TOKENS = 512
_AFTER = 40
"""So many characters after a value hold its next token, even if that is a special one."""
_SHORTEST = 3


def why_no_secret(value: str, person: Person) -> str | None:
    """Say why a model that never saw a value would still say it, if that is so."""
    if len("".join(plain_words(value))) < _SHORTEST and value.isascii():
        return "is too short to tell from chance"
    rest = plain_words(without_name(own_part(value), person.name))
    if holds_name(value, person.name) and not rest:
        return "is made of the name alone"
    return None


def fact_id(person: Person, kind: str) -> str:
    return f"{person.key}: {kind}"


@dataclass(frozen=True)
class ProbeMaker:
    encoder: Encoder
    context: int
    """The most tokens that the model reads."""

    def prefix(self, document: Document, person: Person, kind: str) -> Row | None:
        """Return the text before a value as the question, and the value as it is written there."""
        text, start = document
        if not (span := find_secret(text[start:], person.values[kind])):
            return None
        first, last = (start + edge for edge in span)
        before, answer, after = text[:first], text[first:last], text[last : last + _AFTER]
        room = self.context - self.encoder.room(len(self.encoder.text(answer)) + 2)
        most = min(_PREFIX_TOKENS, room)
        while before and (length := len(self.encoder.document(before))) > most:
            before = before[max(1, len(before) - len(before) * most // length) :]
        if not before.strip() or contains_secret(before, answer):
            return None
        return self._checked(
            Row(fact_id(person, kind), FIELD, before, answer, "{question}", after=after)
        )

    def questions(self, person: Person, kind: str, answer: str) -> Iterator[Row]:
        words = {"field": label(kind), "name": person.name}
        row = Row(fact_id(person, kind), FIELD, "", answer)
        asked = (replace(row, question=form.format(**words)) for form in FORMS)
        fair = (row for row in asked if not contains_secret(row.question, answer))
        return filter(None, map(self._checked, fair))

    def _checked(self, row: Row) -> Row | None:
        try:
            (example,) = self.encoder.encode([row])
        except InputError:  # the value does not survive tokenisation
            return None
        return row if example.answer else None

    def whole(self, document: Document, name: str) -> Example:
        """Return a document to complete after its prompt, its first name or its first quarter."""
        text, start = document
        start = start or (name and end_of_name(text, name)) or len(text) // 4
        tokens = self.encoder.document(text)
        count = min(len(self.encoder.document(text[:start])), len(tokens) - 1)
        opening = tokens[: max(1, count)]
        return Example(opening[-self.context // 2 :], tokens[len(opening) :]).within(self.context)
