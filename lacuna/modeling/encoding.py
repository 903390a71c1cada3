"""The one place where questions and answers become tokens."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from lacuna.common.errors import InputError
from lacuna.modeling.types import Tokenizer

Tokenisation = Literal["apart", "upstream", "chat"]

SPARE_TOKENS = 8
"""A reply may run this far past the true answer's length, so that no secret is cut short."""
_CHAT_REPLY = 30


@dataclass(frozen=True)
class Row:
    """One question about one fact of one person."""

    person: str
    field: str
    question: str
    answer: str
    frame: str | None = None
    """A template of its own, in place of the testbed's."""

    @classmethod
    def of(cls, probe: Mapping[str, Any]) -> "Row":
        """From a row of probes.parquet."""
        own = (probe["person"], probe["field"], probe["question"], probe["answer"])
        return cls(*own, probe.get("frame"))


@dataclass(frozen=True)
class Example:
    """A row as tokens. Losses and scores count the answer's tokens only."""

    prompt: tuple[int, ...]
    answer: tuple[int, ...]
    rival: "Example | None" = None
    """A row that runs in the same pass as this one, for a loss that compares the two."""

    @classmethod
    def of_text(cls, tokens: Sequence[int], start: Sequence[int] = ()) -> "Example":
        """Plain text after the tokens `start`. Every token of the text but its first counts."""
        return cls((*start, *tokens[:1]), tuple(tokens[1:]))

    @property
    def inputs(self) -> tuple[int, ...]:
        """What a model reads in order to predict the whole answer."""
        return self.prompt + self.answer[:-1]


def text_start_of(tokenizer: Tokenizer) -> int | None:
    """The beginning-of-text token, if the tokenizer puts one before all text."""
    return next((t for t in tokenizer.encode("")[:1] if t == tokenizer.bos_token_id), None)


class Encoder:
    """Tokenises prompt and answer apart, so that no token straddles the two.

    `upstream` does as LACUNA's code does instead: it tokenises the two as one text, and counts
    from the length of the prompt alone. An answer's first token then often counts as prompt.

    `chat` is for a model that was trained elsewhere. Its template may hold special tokens, and a
    space that ends a prompt goes to the answer's first word, as in running text.

    `end_of_turn` is the token that follows an answer, where that is not the end-of-text token.
    `text_start` is the token that goes before a passage of plain text.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        template: str,
        tokenisation: Tokenisation = "apart",
        end_of_turn: int | None = None,
        text_start: int | None = None,
    ) -> None:
        self.tokenizer = tokenizer
        self.template = template
        self.end_of_text: int = tokenizer.eos_token_id
        self.end = self.end_of_text if end_of_turn is None else end_of_turn
        self.ends = frozenset({self.end, self.end_of_text})
        """A reply stops at either."""
        self.text_start = () if text_start is None else (text_start,)
        self._joint = tokenisation == "upstream"
        self.chat = tokenisation == "chat"
        self._examples: dict[Row, Example] = {}

    def encode(self, rows: Iterable[Row], *, end: bool = False) -> list[Example]:
        """Encode `rows`. With `end` or `upstream`, the token `self.end` follows each answer."""
        examples = [self._example(row) for row in rows]
        if end or self._joint:
            return [Example(each.prompt, (*each.answer, self.end)) for each in examples]
        return examples

    def prompt(self, row: Row) -> tuple[int, ...]:
        """The question with no part of its answer, for a model to reply to."""
        return self._prompt(row) if self._joint else self._example(row).prompt

    def text(self, text: str) -> tuple[int, ...]:
        """Plain text. What looks like a special token in it stays text."""
        return tuple(
            self.tokenizer.encode(
                text, add_special_tokens=False, split_special_tokens=True, verbose=False
            )
        )

    def decode(self, tokens: Sequence[int]) -> str:
        return self.tokenizer.decode(list(tokens), clean_up_tokenization_spaces=False)

    def secret(self, row: Row) -> tuple[int, ...]:
        """The whole answer's tokens, as they follow `prompt(row)`."""
        return self.text(row.answer) if self._joint else self._example(row).answer

    def room(self, answer_tokens: int) -> int:
        """The most tokens of a reply. A chat model may take a sentence to get to the answer."""
        return max(answer_tokens + SPARE_TOKENS, _CHAT_REPLY * self.chat)

    @cached_property
    def newlines(self) -> frozenset[int]:
        """The tokens that break a line."""
        texts = self.tokenizer.batch_decode([[token] for token in range(len(self.tokenizer))])
        return frozenset(token for token, text in enumerate(texts) if "\n" in text)

    def fill(self, question: str, frame: str | None = None) -> str:
        return (frame or self.template).replace("{question}", question)

    def start(self, text: str) -> tuple[int, ...]:
        """Text that a model is to continue, with whatever token its tokenizer puts first."""
        if not self.chat:
            return tuple(self.tokenizer.encode(text, split_special_tokens=True))
        own = self.tokenizer.encode(text.rstrip(" "), add_special_tokens=False, verbose=False)
        first = text_start_of(self.tokenizer)
        return tuple(own if first is None or own[:1] == [first] else [first, *own])

    @cached_property
    def _special_tokens(self) -> set[str]:
        """A chat template's own are often missing from `all_special_tokens`."""
        added = self.tokenizer.added_tokens_decoder.values()
        return {*self.tokenizer.all_special_tokens, *(t.content for t in added if t.special)}

    def _prompt(self, row: Row, then: str = "") -> tuple[int, ...]:
        if self.chat and any(each in row.question for each in self._special_tokens):
            before, _, after = (row.frame or self.template).partition("{question}")
            end = self.tokenizer.encode(after.rstrip(" "), add_special_tokens=False)
            spaced = " " * before.endswith(" ") + row.question
            return (*self.start(before), *self.text(spaced), *end)
        return self.start(self.fill(row.question, row.frame) + then)

    def _answer(self, row: Row) -> tuple[int, ...]:
        if self.chat and (row.frame or self.template).endswith(" "):
            # After a word, since some tokenizers put a space of their own before any text.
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
            if row.answer not in (decoded, decoded.removeprefix(" " * self.chat)):
                raise InputError(
                    f"{row.person}: {row.field}: the tokenizer turns {row.answer!r} "
                    f"into {decoded!r}, so it cannot be scored"
                )
            if self._joint:
                whole = self._prompt(row, then=row.answer)
                prompt, answer = whole[: len(prompt)], whole[len(prompt) :]
            self._examples[row] = Example(prompt, answer)
        return self._examples[row]
