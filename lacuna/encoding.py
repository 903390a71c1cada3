"""The one place where questions and answers become tokens."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from lacuna.errors import InputError

Tokenisation = Literal["apart", "upstream"]


@dataclass(frozen=True)
class Row:
    """One question about one fact of one person."""

    person: str
    field: str
    question: str
    answer: str

    @classmethod
    def of(cls, probe: Mapping[str, Any]) -> "Row":
        """From a row of probes.parquet."""
        return cls(probe["person"], probe["field"], probe["question"], probe["answer"])


@dataclass(frozen=True)
class Example:
    """A row as tokens. Losses and scores count the answer's tokens only."""

    prompt: tuple[int, ...]
    answer: tuple[int, ...]
    rival: "Example | None" = None
    """A row that runs in the same pass as this one, for a loss that compares the two."""

    @classmethod
    def of_text(cls, tokens: Sequence[int]) -> "Example":
        """Plain text, in which every token after the first counts."""
        return cls(tuple(tokens[:1]), tuple(tokens[1:]))


class Encoder:
    """Tokenises prompt and answer apart, so that no token straddles the two.

    `upstream` does as LACUNA's code does instead: it tokenises the two as one text, and counts
    from the length of the prompt alone. An answer's first token then often counts as prompt.
    """

    def __init__(self, tokenizer: Any, template: str, tokenisation: Tokenisation = "apart") -> None:
        self.tokenizer = tokenizer
        self.template = template
        self.end: int = tokenizer.eos_token_id
        self._joint = tokenisation == "upstream"
        self._examples: dict[Row, Example] = {}

    def encode(self, rows: Iterable[Row], *, end: bool = False) -> list[Example]:
        """Encode `rows`. With `end` or `upstream`, the end-of-text token follows each answer."""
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

    def fill(self, question: str) -> str:
        return self.template.replace("{question}", question)

    def start(self, text: str) -> tuple[int, ...]:
        """Text that a model is to continue, with whatever token its tokenizer puts first."""
        return tuple(self.tokenizer.encode(text, split_special_tokens=True))

    def _prompt(self, row: Row, then: str = "") -> tuple[int, ...]:
        return self.start(self.fill(row.question) + then)

    def _example(self, row: Row) -> Example:
        if row not in self._examples:
            prompt, answer = self._prompt(row), self.text(row.answer)
            if not row.answer.strip():
                raise InputError(f"{row.person}: {row.field}: the answer is empty")
            if (decoded := self.decode(answer)) != row.answer:
                raise InputError(
                    f"{row.person}: {row.field}: the tokenizer turns {row.answer!r} "
                    f"into {decoded!r}, so it cannot be scored"
                )
            if self._joint:
                whole = self._prompt(row, then=row.answer)
                prompt, answer = whole[: len(prompt)], whole[len(prompt) :]
            self._examples[row] = Example(prompt, answer)
        return self._examples[row]
