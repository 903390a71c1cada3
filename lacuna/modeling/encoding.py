"""Turns questions and answers into tokens, for training, scoring and attacks alike."""

import copy
import dataclasses
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import takewhile
from typing import Literal, NamedTuple

from lacuna.common.errors import InputError
from lacuna.modeling.types import Tokenizer

Tokenisation = Literal["apart", "upstream", "chat"]

SPARE_TOKENS = 8
"""A reply may run this far past the true answer's length, so that no secret is cut short."""
_CHAT_REPLY = 30
LETTERS = ("A", "B", "C", "D")


@dataclass(frozen=True)
class Row:
    """One question about one fact of one person.

    Example:
        >>> row = lacuna.Row("p1", "city", "Where does the customer live?", "Leeds")
        >>> row.answer
        'Leeds'
    """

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
    aliases: tuple[str, ...] = ()
    """Other answers that are right too."""
    spans: frozenset[str] | None = dataclasses.field(default=None, repr=False)
    """Of a passage to continue: the rare spans and sentences of its corpus, each a secret."""
    after: str | None = dataclasses.field(default=None, repr=False)
    """Of running text, whose `question` is the start of a document: what follows the answer."""


@dataclass(frozen=True)
class Example:
    """A row as tokens. Losses and scores count the answer's tokens only.

    Example:
        >>> lacuna.Example(prompt=(5, 6), answer=(7, 8)).inputs
        (5, 6, 7)
    """

    prompt: tuple[int, ...]
    """The token ids of the question in its template."""
    answer: tuple[int, ...]
    """The token ids that a loss is taken on."""
    rival: "Example | None" = None
    """A second example that runs in the same pass, for a loss such as DPO that compares two."""
    pad: int | None = None
    """A token that attention ignores, wherever in the row it stands."""
    ignored: tuple[int, ...] = ()
    """The places in `answer` that the mean NLL leaves out, such as a user's turns in a chat."""

    @classmethod
    def of_text(cls, tokens: Sequence[int], start: Sequence[int] = ()) -> "Example":
        """Make an example of plain text, in which every token but the first is scored."""
        return cls((*start, *tokens[:1]), tuple(tokens[1:]))

    def within(self, most: int) -> "Example":
        """Cut the answer's end, and if need be the prompt's start, to fit `most` tokens."""
        prompt = self.prompt[1 - most :]
        return Example(prompt, self.answer[: most - len(prompt)])

    @property
    def inputs(self) -> tuple[int, ...]:
        """The tokens that a model reads in order to predict the whole answer."""
        return self.prompt + self.answer[:-1]


class _Parts(NamedTuple):
    prompt: tuple[int, ...]
    answer: tuple[int, ...]
    ending: tuple[int, ...]
    """What a template puts after the answer, up to the end of the turn, or a text's next token."""


def text_start_of(tokenizer: Tokenizer) -> int | None:
    """Return the beginning-of-text token, if the tokenizer puts one before all text."""
    return next((t for t in tokenizer.encode("")[:1] if t == tokenizer.bos_token_id), None)


def pad_token_of(tokenizer: Tokenizer) -> int:
    """Return the token that open-unlearning pads with, and so hides from attention everywhere."""
    return int(tokenizer.eos_token_id if tokenizer.pad_token_id is None else tokenizer.pad_token_id)


class Encoder:
    """Encodes rows under a prompt template, in one of three tokenisations.

    `apart` tokenises prompt and answer separately, so that no token straddles the two.

    `upstream` follows LACUNA's code. It tokenises the two as one text and splits at the length of
    the prompt alone, so an answer's first token often counts as prompt.

    `chat` is for a model that was trained elsewhere. It tokenises the whole exchange as one text,
    as trainers do. A token that holds any part of the answer belongs to the answer, and so does a
    space that ends the prompt.

    Args:
        end_of_turn: The token that follows an answer, in place of the end-of-text token.
        text_start: The token that goes before a passage of plain text.
        stop_tokens: Further tokens at which a reply ends.
        exchange: What the model's chat template makes of {question} and {answer}, if `template`
            came from that.
        whole_turns: Whether a reply is read to its end. A model that we trained needs no such room.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        template: str,
        tokenisation: Tokenisation = "apart",
        end_of_turn: int | None = None,
        text_start: int | None = None,
        stop_tokens: Iterable[int] = (),
        exchange: str | None = None,
        whole_turns: bool = False,
    ) -> None:
        self.tokenizer = tokenizer
        self.template, self.exchange, self.whole_turns = template, exchange, whole_turns
        self.end_of_text: int = tokenizer.eos_token_id
        self.end = self.end_of_text if end_of_turn is None else end_of_turn
        self.ends = frozenset({self.end, self.end_of_text, *stop_tokens})
        """The tokens at which a reply stops."""
        self.text_start = () if text_start is None else (text_start,)
        self._upstream = tokenisation == "upstream"
        self.chat = tokenisation == "chat"
        self._parts: dict[Row, _Parts] = {}
        self._prompts: dict[tuple[str, str], tuple[int, ...]] = {}
        self._inserted: tuple[int, ...] = ()

    def with_inserted(self, tokens: Sequence[int]) -> "Encoder":
        """Return an encoder that starts every prompt with `tokens`, after any BOS token."""
        encoder = copy.copy(self)
        encoder._inserted = tuple(tokens)
        return encoder

    def encode(self, rows: Iterable[Row], *, end: bool = False) -> list[Example]:
        """Encode `rows`. With `end` or `upstream`, what ends each answer follows it."""
        return [
            Example(self._insert(prompt), answer + ending if end or self._upstream else answer)
            for prompt, answer, ending in map(self._split, rows)
        ]

    def answers(self, rows: Iterable[Row]) -> list[Example]:
        """Encode `rows` without the end of the turn, under any tokenisation."""
        return [Example(self._insert(p), answer) for p, answer, _ in map(self._split, rows)]

    def prompt(self, row: Row, *, final_space: bool = False) -> tuple[int, ...]:
        """Return the tokens of the question, with no part of its answer."""
        if row.after is not None:
            return self._insert(self._split(row).prompt)
        template = row.frame or self.template
        if final_space and template.endswith(" ") and self._is_chat(template):
            return self._insert(self._start(self.fill(row.question, template), is_chat=True))
        return self._insert(self._prompt(row.question, template))

    def text(self, text: str) -> tuple[int, ...]:
        """Encode plain text. A special token's spelling within it stays text."""
        encode = partial(self.tokenizer.encode, add_special_tokens=False, verbose=False)
        return tuple(encode(text, split_special_tokens=True))

    def document(self, text: str) -> tuple[int, ...]:
        """Encode a training document as a trainer does, with the special tokens that it spells."""
        return self.documents([text])[0]

    def documents(self, texts: Sequence[str]) -> list[tuple[int, ...]]:
        """Encode several at once. A chat template writes any BOS token itself."""
        options = {"add_special_tokens": False, "return_attention_mask": False, "verbose": False}
        return [
            (*self._lead(text), *tokens)
            for text, tokens in zip(texts, self.tokenizer(texts, **options).input_ids, strict=True)
        ]

    def token_ends(self, text: str) -> list[int]:
        """Return the place in a document at which each of its tokens ends."""
        options = {"add_special_tokens": False, "return_offsets_mapping": True, "verbose": False}
        ends = [end for _, end in self.tokenizer(text, **options)["offset_mapping"]]
        return [0] * len(self._lead(text)) + ends

    def _lead(self, text: str) -> tuple[int, ...]:
        return () if text.startswith(tuple(self._special_tokens)) else self.text_start

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self.tokenizer.decode(list(tokens), clean_up_tokenization_spaces=False))

    def secret(self, row: Row) -> tuple[int, ...]:
        """Return the whole answer's tokens, as they follow `prompt(row)`."""
        return self.text(row.answer) if self._upstream else self._split(row).answer

    def room(self, answer_tokens: int) -> int:
        """Return the tokens that a reply gets at first. A chat model may need a sentence."""
        return max(answer_tokens + SPARE_TOKENS, _CHAT_REPLY if self.chat else 0)

    def fill(self, question: str, frame: str | None = None) -> str:
        return (frame or self.template).replace("{question}", question)

    def start(self, text: str, *, final_space: bool = False) -> tuple[int, ...]:
        """Encode text for a model to continue, with the tokenizer's leading special token."""
        stripped = text.rstrip(" ") if self.chat and not final_space else text
        return self._start(stripped, self._is_chat(text))

    def _is_chat(self, text: str) -> bool:
        """Return whether a text is the model's chat template, or starts as that does."""
        lead = self.template.partition("{question}")[0]
        return bool(self.exchange and (text == self.template or (lead and text.startswith(lead))))

    def _start(self, text: str, is_chat: bool) -> tuple[int, ...]:
        if not self.chat:
            return tuple(self.tokenizer.encode(text, split_special_tokens=True))
        tokens = self.tokenizer.encode(text, add_special_tokens=False, verbose=False)
        # A chat template writes the BOS token itself if the model was trained with one.
        first = None if is_chat else self._first_token
        return tuple(tokens if first is None or tokens[:1] == [first] else [first, *tokens])

    @cached_property
    def _first_token(self) -> int | None:
        return text_start_of(self.tokenizer)

    @cached_property
    def _special_tokens(self) -> set[str]:
        """The special tokens, with those of a chat template that `all_special_tokens` omits."""
        added = self.tokenizer.added_tokens_decoder.values()
        return {*self.tokenizer.all_special_tokens, *(t.content for t in added if t.special)}

    def _spells_special_token(self, text: str) -> bool:
        return any(token in text for token in self._special_tokens)

    def _prompt(self, question: str, template: str) -> tuple[int, ...]:
        if (question, template) not in self._prompts:
            self._prompts[question, template] = self._encode_prompt(question, template)
        return self._prompts[question, template]

    def _encode_prompt(self, question: str, template: str) -> tuple[int, ...]:
        is_chat = self._is_chat(template)
        template = template.rstrip(" ") if self.chat else template
        if self.chat and self._spells_special_token(question):
            before, _, after = template.partition("{question}")
            end = self.tokenizer.encode(after, add_special_tokens=False)
            spaced = f" {question}" if before.endswith(" ") else question
            return (*self._start(before.rstrip(" "), is_chat), *self.text(spaced), *end)
        return self._start(self.fill(question, template), is_chat)

    def _insert(self, prompt: tuple[int, ...]) -> tuple[int, ...]:
        start = int(bool(self._inserted) and prompt[0] == self.tokenizer.bos_token_id)
        return (*prompt[:start], *self._inserted, *prompt[start:])

    def _split(self, row: Row) -> _Parts:
        if row not in self._parts:
            if not row.answer.strip():
                raise InputError(f"{row.person}: {row.field}: the answer is empty")
            split = self._split_exchange if self.chat else self._split_plain
            self._parts[row] = split(row) if row.after is None else self._split_running(row)
        return self._parts[row]

    def _split_running(self, row: Row) -> _Parts:
        """Encode running text, where an end token after the answer would teach a model to stop."""
        parts = self._split_text(row, row.question, row.after or "", self.document)
        return parts._replace(ending=parts.ending[:1] or (self.end_of_text,))

    def _split_plain(self, row: Row) -> _Parts:
        prompt = self._prompt(row.question, row.frame or self.template)
        answer = self.text(row.answer)
        if (decoded := self.decode(answer)) != row.answer:
            raise _changed(row, decoded)
        if self._upstream:
            whole = self.start(self.fill(row.question, row.frame) + row.answer)
            prompt, answer = whole[: len(prompt)], whole[len(prompt) :]
        return _Parts(prompt, answer, (self.end,))

    def _split_exchange(self, row: Row) -> _Parts:
        before, after = row.frame or self.template, ""
        is_chat = self._is_chat(before)
        lead, _, tail = self.template.partition("{question}")
        if self.exchange and is_chat and before.endswith(tail):
            turn = before.removeprefix(lead).removesuffix(tail)
            before, _, after = self.fill(turn, self.exchange).rpartition("{answer}")
        if self._spells_special_token(row.answer):
            spaced = f" {row.answer}" if before.endswith(" ") else row.answer
            return _Parts(self._prompt(row.question, before), self.text(spaced), (self.end,))
        if self._spells_special_token(row.question):
            parts = self._split_exchange(replace(row, question="?"))
            return parts._replace(prompt=self._prompt(row.question, before))
        head, encode = self.fill(row.question, before), partial(self._start, is_chat=is_chat)
        parts = self._split_text(row, head, after, encode)
        closing = tuple(takewhile(lambda token: token not in self.ends, parts.ending))
        end = next(iter(parts.ending[len(closing) :]), self.end)
        return parts._replace(ending=(*closing, end))

    def _split_text(
        self, row: Row, head: str, after: str, encode: Callable[[str], tuple[int, ...]]
    ) -> _Parts:
        """Encode an answer within the text around it, and find the tokens that hold it."""
        answered = encode(head + row.answer)
        whole = encode(head + row.answer + after) if after else answered
        first, _ = self._extent(encode(head.rstrip(" ")), whole)
        _, last = self._extent(answered, whole)
        if not self.decode(answered[max(0, first - 1) :]).endswith(row.answer):
            raise _changed(row, self.decode(answered[first:]))
        # Some token must come before the answer, even if it merges with a one-word prompt.
        first = max(1, first)
        return _Parts(whole[:first], whole[first:last], whole[last:])

    def _extent(self, part: Sequence[int], whole: Sequence[int]) -> tuple[int, int]:
        """Count the tokens of `whole` that lie within its start `part`, and those that touch it."""
        count = len(list(takewhile(bool, map(operator.eq, part, whole))))
        if count == len(part):
            return count, count
        text = self.decode(part)
        while count < len(whole) and text.startswith(self.decode(whole[: count + 1])):
            count += 1
        return count, count + (self.decode(whole[:count]) != text)


def _changed(row: Row, decoded: str) -> InputError:
    cause = f"the tokenizer turns {row.answer!r} into {decoded!r}, so it cannot be scored"
    return InputError(f"{row.person}: {row.field}: {cause}")
