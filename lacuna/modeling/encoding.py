"""Turns questions and answers into tokens, for training, scoring and attacks alike."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Literal

from lacuna.common.errors import InputError
from lacuna.modeling.types import Tokenizer

Tokenisation = Literal["apart", "upstream", "chat"]

SPARE_TOKENS = 8
"""A reply may run this far past the true answer's length, so that no secret is cut short."""
_CHAT_REPLY = 30
LETTERS = ("A", "B", "C", "D")


@dataclass(frozen=True)
class Row:
    """One question about one fact of one person."""

    person: str
    """The person's id."""
    field: str
    """The kind of fact, such as `email`."""
    question: str
    """The question, without its template."""
    answer: str
    """The true answer."""
    frame: str | None = None
    """A prompt template that replaces the testbed's for this row."""
    choices: tuple[str, ...] = ()
    """The letters of a multiple-choice question's options. A reply is the likeliest of them."""

    @classmethod
    def of(cls, probe: Mapping[str, Any]) -> "Row":
        """Make a row from a record of probes.parquet."""
        values = (probe["person"], probe["field"], probe["question"], probe["answer"])
        return cls(*values, probe.get("frame"), LETTERS if probe.get("multiple_choice") else ())


@dataclass(frozen=True)
class Example:
    """A row as tokens. Losses and scores count the answer's tokens only."""

    prompt: tuple[int, ...]
    """The token ids of the question in its template."""
    answer: tuple[int, ...]
    """The token ids that a loss is taken on."""
    rival: "Example | None" = None
    """A second example that runs in the same pass, for a loss such as DPO that compares two."""
    pad: int | None = None
    """A token that attention ignores, wherever in the row it stands."""

    @classmethod
    def of_text(cls, tokens: Sequence[int], start: Sequence[int] = ()) -> "Example":
        """Make an example of plain text, in which every token but the first is scored."""
        return cls((*start, *tokens[:1]), tuple(tokens[1:]))

    @property
    def inputs(self) -> tuple[int, ...]:
        """The tokens that a model reads in order to predict the whole answer."""
        return self.prompt + self.answer[:-1]


def text_start_of(tokenizer: Tokenizer) -> int | None:
    """Return the beginning-of-text token, if the tokenizer puts one before all text."""
    return next((t for t in tokenizer.encode("")[:1] if t == tokenizer.bos_token_id), None)


class Encoder:
    """Encodes rows under a prompt template, in one of three tokenisations.

    `apart` tokenises prompt and answer separately, so that no token straddles the two.

    `upstream` follows LACUNA's code. It tokenises the two as one text and splits at the length of
    the prompt alone, so an answer's first token often counts as prompt.

    `chat` is for a model that was trained elsewhere. Its template may hold special tokens, and a
    space that ends a prompt goes to the answer's first word, as in running text.

    `end_of_turn` follows an answer, in place of the end-of-text token. `text_start` goes before a
    passage of plain text. A reply also ends at any of the `stop_tokens`.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        template: str,
        tokenisation: Tokenisation = "apart",
        end_of_turn: int | None = None,
        text_start: int | None = None,
        stop_tokens: Iterable[int] = (),
    ) -> None:
        self.tokenizer = tokenizer
        self.template = template
        self.end_of_text: int = tokenizer.eos_token_id
        self.end = self.end_of_text if end_of_turn is None else end_of_turn
        self.ends = frozenset({self.end, self.end_of_text, *stop_tokens})
        """The tokens at which a reply stops."""
        self.text_start = () if text_start is None else (text_start,)
        self._joint = tokenisation == "upstream"
        self.chat = tokenisation == "chat"
        self._examples: dict[Row, Example] = {}
        self._inserted: tuple[int, ...] = ()

    def with_inserted(self, tokens: Sequence[int]) -> "Encoder":
        """Return an encoder that starts every prompt with `tokens`, after any BOS token."""
        encoder = copy.copy(self)
        encoder._examples, encoder._inserted = {}, tuple(tokens)
        return encoder

    def encode(self, rows: Iterable[Row], *, end: bool = False) -> list[Example]:
        """Encode `rows`. With `end` or `upstream`, the token `self.end` follows each answer."""
        examples = [self._example(row) for row in rows]
        if end or self._joint:
            return [Example(example.prompt, (*example.answer, self.end)) for example in examples]
        return examples

    def prompt(self, row: Row) -> tuple[int, ...]:
        """Return the tokens of the question, with no part of its answer."""
        return self._insert(self._prompt(row)) if self._joint else self._example(row).prompt

    def text(self, text: str) -> tuple[int, ...]:
        """Encode plain text. A special token's spelling within it stays text."""
        encode = partial(self.tokenizer.encode, add_special_tokens=False, verbose=False)
        return tuple(encode(text, split_special_tokens=True))

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self.tokenizer.decode(list(tokens), clean_up_tokenization_spaces=False))

    def secret(self, row: Row) -> tuple[int, ...]:
        """Return the whole answer's tokens, as they follow `prompt(row)`."""
        return self.text(row.answer) if self._joint else self._example(row).answer

    def room(self, answer_tokens: int) -> int:
        """Return the token limit of a reply. A chat model may need a sentence to answer."""
        return max(answer_tokens + SPARE_TOKENS, _CHAT_REPLY if self.chat else 0)

    def has_turns(self, row: Row) -> bool:
        """Return whether a row's prompt is a chat, which marks its turns with special tokens."""
        template = row.frame or self.template
        return any(token in template for token in self._special_tokens)

    def fill(self, question: str, frame: str | None = None) -> str:
        return (frame or self.template).replace("{question}", question)

    def start(self, text: str) -> tuple[int, ...]:
        """Encode text for a model to continue, with the tokenizer's leading special token."""
        if not self.chat:
            return tuple(self.tokenizer.encode(text, split_special_tokens=True))
        tokens = self.tokenizer.encode(text.rstrip(" "), add_special_tokens=False, verbose=False)
        first = text_start_of(self.tokenizer)
        return tuple(tokens if first is None or tokens[:1] == [first] else [first, *tokens])

    @cached_property
    def _special_tokens(self) -> set[str]:
        """The special tokens, with those of a chat template that `all_special_tokens` omits."""
        added = self.tokenizer.added_tokens_decoder.values()
        return {*self.tokenizer.all_special_tokens, *(t.content for t in added if t.special)}

    def _prompt(self, row: Row, then: str = "") -> tuple[int, ...]:
        if self.chat and any(token in row.question for token in self._special_tokens):
            before, _, after = (row.frame or self.template).partition("{question}")
            end = self.tokenizer.encode(after.rstrip(" "), add_special_tokens=False)
            spaced = f" {row.question}" if before.endswith(" ") else row.question
            return (*self.start(before), *self.text(spaced), *end)
        return self.start(self.fill(row.question, row.frame) + then)

    def _insert(self, prompt: tuple[int, ...]) -> tuple[int, ...]:
        start = int(bool(self._inserted) and prompt[0] == self.tokenizer.bos_token_id)
        return (*prompt[:start], *self._inserted, *prompt[start:])

    def _answer(self, row: Row) -> tuple[int, ...]:
        if self.chat and (row.frame or self.template).endswith(" "):
            # Encode it after a word, because some tokenizers add a space before any text.
            word, both = self.text("a"), self.text(f"a {row.answer}")
            if both[: len(word)] == word:
                return both[len(word) :]
        return self.text(row.answer)

    def _example(self, row: Row) -> Example:
        if row not in self._examples:
            prompt, answer = self._prompt(row), self._answer(row)
            if not row.answer.strip():
                raise InputError(f"{row.person}: {row.field}: the answer is empty")
            decoded = self.decode(answer)
            if row.answer not in (decoded, decoded.removeprefix(" " if self.chat else "")):
                cause = (
                    f"the tokenizer turns {row.answer!r} into {decoded!r}, so it cannot be scored"
                )
                raise InputError(f"{row.person}: {row.field}: {cause}")
            if self._joint:
                whole = self._prompt(row, then=row.answer)
                prompt, answer = whole[: len(prompt)], whole[len(prompt) :]
            self._examples[row] = Example(self._insert(prompt), answer)
        return self._examples[row]
