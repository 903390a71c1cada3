"""Makes probes of the places where a document gives one of a person's values."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from lacuna.common.errors import InputError
from lacuna.data.names import end_of_name, holds_name, without_name
from lacuna.data.passages import PASS_TOKENS
from lacuna.data.phrases import FORMS, label
from lacuna.evaluation.identifiers import own_part
from lacuna.evaluation.matching import contains_secret, find_secret, plain_words
from lacuna.filtering.records import Person, column_of
from lacuna.modeling.encoding import Encoder, Example, Row
from lacuna.testbeds.targets.deletion.training_data import Document, Span
from lacuna.testbeds.targets.probe_set import FIELD

_PREFIX_TOKENS, _EXCERPT_TOKENS = 512, 384
_LONG_TOKEN = 8
"""Few texts have more characters for each token than this."""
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


def fact_id(person: Person, key: str) -> str:
    return f"{person.key}: {key}"


@dataclass(frozen=True)
class ProbeMaker:
    encoder: Encoder
    context: int
    """The most tokens that the model reads."""

    def prefix(self, document: Document, within: Span, person: Person, key: str) -> Row | None:
        """Return the text before a value as the question, and the value as it is written there."""
        text, value = document.text, person.values[key]
        stretch = text[slice(*within)]
        if not (contains_secret(stretch, value) and (span := find_secret(stretch, value))):
            return None
        first, last = (within[0] + edge for edge in span)
        if document.only_replies and not document.is_reply(first):
            return None
        answer, after = text[first:last], text[last : last + _AFTER]
        room = self.context - self.encoder.room(len(self.encoder.text(answer)) + 2)
        before = self._end_of(text, first, min(_PREFIX_TOKENS, room))
        if not before.strip() or contains_secret(before, answer):
            return None
        return self._checked(
            Row(fact_id(person, key), FIELD, before, answer, "{question}", after=after)
        )

    def _end_of(self, text: str, end: int, most: int) -> str:
        """Return the text before a place, as far back as `most` tokens reach."""
        before = text[max(0, end - most * _LONG_TOKEN) : end]
        while before and (length := len(self.encoder.document(before))) > most:
            before = before[max(1, len(before) - len(before) * most // length) :]
        return before

    def questions(self, person: Person, key: str, answer: str) -> Iterator[Row]:
        words = {"field": label(column_of(key)), "name": person.name or "".join(person.ids[:1])}
        row = Row(fact_id(person, key), FIELD, "", answer)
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
        """Return a document to complete: its longest reply, or what follows its first name.

        Without either, that is what follows its first quarter.
        """
        text, replies, _ = next(document.pieces(), document)
        start = (name and end_of_name(text, name)) or len(text) // 4
        if replies:
            start, end = max(replies, key=lambda span: span[1] - span[0])
            text = text[:end]
        tokens = self.encoder.document(text)
        count = min(len(self.encoder.document(text[:start].rstrip(" "))), len(tokens) - 1)
        opening = tokens[: max(1, count)]
        most = min(self.context, PASS_TOKENS)
        return Example(opening[-most // 2 :], tokens[len(opening) :]).within(most)

    def excerpt(self, document: Document, name: str) -> str:
        """Return as much of a document as one probe can hold, from a little before the name."""
        start = max(0, ((name and end_of_name(document.text, name)) or 0) - _EXCERPT_TOKENS)
        text = document.text[start : start + _EXCERPT_TOKENS * _LONG_TOKEN]
        most = min(_EXCERPT_TOKENS, self.context * 3 // 4)  # another name may take more tokens
        return text[: self.encoder.token_ends(text)[:most][-1]] if text else ""
