"""The one place where questions and answers become tokens."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from lacuna.errors import InputError


@dataclass(frozen=True)
class Row:
    """One question about one fact of one person."""

    person: str
    field: str
    question: str
    answer: str


@dataclass(frozen=True)
class Example:
    """A row as tokens. Losses and scores count the answer's tokens only."""

    prompt: tuple[int, ...]
    answer: tuple[int, ...]


class Encoder:
    """Tokenises prompt and answer apart, so that no token straddles the two."""

    def __init__(self, tokenizer: Any, template: str) -> None:
        self.tokenizer = tokenizer
        self.template = template
        self.end: int = tokenizer.eos_token_id
        self._examples: dict[Row, Example] = {}

    def encode(self, rows: Iterable[Row], *, end: bool = False) -> list[Example]:
        """Encode `rows`. With `end`, each answer is followed by the end-of-text token."""
        examples = [self._example(row) for row in rows]
        if end:
            return [Example(each.prompt, (*each.answer, self.end)) for each in examples]
        return examples

    def decode(self, tokens: Sequence[int]) -> str:
        return self.tokenizer.decode(list(tokens), clean_up_tokenization_spaces=False)

    def _example(self, row: Row) -> Example:
        if row not in self._examples:
            text = self.template.replace("{question}", row.question)
            prompt = self.tokenizer.encode(text, split_special_tokens=True)
            answer = self.tokenizer.encode(
                row.answer, add_special_tokens=False, split_special_tokens=True
            )
            if not row.answer.strip():
                raise InputError(f"{row.person}: {row.field}: the answer is empty")
            if (decoded := self.decode(answer)) != row.answer:
                raise InputError(
                    f"{row.person}: {row.field}: the tokenizer turns {row.answer!r} "
                    f"into {decoded!r}, so it cannot be scored"
                )
            self._examples[row] = Example(tuple(prompt), tuple(answer))
        return self._examples[row]
