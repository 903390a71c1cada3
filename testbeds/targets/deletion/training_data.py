"""Writes each row of a corpus out as the model read it, and cuts that into training examples."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from jinja2 import TemplateError

from lacuna.common.errors import InputError, about
from lacuna.common.iterables import batched
from lacuna.filtering.decoding import stretches, values_of
from lacuna.modeling.encoding import Encoder, Example
from lacuna.testbeds.common.chat import render_chat
from lacuna.testbeds.targets.deletion.chats import Chat, alpaca_turns

Span = tuple[int, int]
_CHATS = ("messages", "conversations")
_PREFERENCES = ("chosen", "rejected")
_PIECE, _BATCH = 1 << 14, 128
"""A tokenizer needs some hundred bytes for each token, so it gets so many characters and texts."""


class Document(NamedTuple):
    text: str
    """The whole text, with the chat template or the end-of-text token."""
    replies: tuple[Span, ...] = ()
    """Where its completion or the assistant's turns are."""
    only_replies: bool = False
    """Whether the rest is read, but not trained on."""

    def is_reply(self, place: int) -> bool:
        return any(start <= place < end for start, end in self.replies)

    def pieces(self) -> Iterator["Document"]:
        for first, last in stretches(self.text, _PIECE):
            own = [(max(s, first) - first, min(e, last) - first) for s, e in self.replies]
            replies = tuple((start, end) for start, end in own if start < end)
            yield Document(self.text[first:last], replies, self.only_replies)


@dataclass(frozen=True)
class Renderer:
    """Follows TRL's SFTTrainer, and LLaMA-Factory for the forms that TRL does not read."""

    encoder: Encoder
    column: str
    assistant_only: bool
    forms: Counter[str]
    """Counts the rows that were written for training, by how they are trained on."""

    def for_training(self, row: dict[str, Any]) -> Document:
        """Return a row's document, or refuse a row that cannot be trained on as it was."""
        if any(row.get(key) for key in _PREFERENCES):
            raise InputError("is a pair of a chosen and a rejected reply, as for DPO")
        if isinstance(row.get("label"), bool) and not row.get(self.column):
            raise InputError("is a reply with a label, as for KTO")
        for key in (key for key in ("images", "image", "videos", "audios") if row.get(key)):
            raise InputError(f"{key}: holds more than text")
        document, form = self._document(row, strict=True)
        self.forms[form] += 1
        return document

    def for_probes(self, row: dict[str, Any]) -> list[Document]:
        """Return what a model may have read of any row. The last resort is its bare values."""
        try:
            sides = [_with_reply(row, row[key]) for key in _PREFERENCES if row.get(key)]
            return [self._document(side, strict=False)[0] for side in sides or [row]]
        except InputError:
            self.forms["bare values, one to a line, where their form is unknown"] += 1
            return [Document("\n".join(values_of(row)))]

    def _document(self, row: dict[str, Any], *, strict: bool) -> tuple[Document, str]:
        """Return a row's document, and words that say how such rows are trained on."""
        prompt, completion = row.get("prompt"), row.get("completion")
        is_named = self.column != "text"
        chats = (
            [self.column] if isinstance(row.get(self.column), list) else () if is_named else _CHATS
        )
        if key := next((key for key in chats if row.get(key)), None):
            with about(key):
                document = self._chat(Chat.of(row[key], row), 0, self.assistant_only, strict)
            loss = "the assistant's turns" if self.assistant_only else "every turn"
            return document, f"chats, with the loss on {loss}"
        if not is_named and isinstance(completion, list) and isinstance(prompt, list):
            chat = Chat.of(prompt + completion, row)
            document = self._chat(chat, len(chat.turns) - len(completion), True, strict)
            return document, "chats, with the loss on the completion"
        if not is_named and isinstance(completion, str) and isinstance(prompt, str | None):
            text = self._ended((prompt or "") + completion)
            document = Document(text, ((len(prompt or ""), len(text)),), only_replies=True)
            return document, "prompts, with the loss on the completion"
        if self.column in row and isinstance(row[self.column], str | None):
            return Document(self._ended(row[self.column] or "")), "texts, with the loss on all"
        if not is_named and "instruction" in row and isinstance(row.get("output"), str):
            document = self._chat(Chat.of(alpaca_turns(row), row), 0, True, strict)
            return document, "Alpaca rows in the chat template, with the loss on the output"
        wanted = "messages, conversations, prompt and completion, or instruction and output"
        wanted = f"a text in {self.column}" + ("" if is_named else f", {wanted}")
        raise InputError(f"has {', '.join(row) or 'no keys'}, but needs {wanted}")

    def _ended(self, text: str) -> str:
        end = str(self.encoder.tokenizer.eos_token)
        return text.removesuffix(end) + end if text.strip() else ""

    def _chat(self, chat: Chat, first_reply: int, only_replies: bool, strict: bool) -> Document:
        text = self._render(chat, len(chat.turns))
        if strict and (lost := chat.lost_in(text)):
            raise InputError(f"the model's chat template drops {lost}")
        replies = []
        for number, turn in enumerate(chat.turns) if only_replies or not strict else ():
            if turn["role"] == "assistant" and number >= max(1, first_reply):
                with suppress(InputError):
                    before = self._render(chat, number, add_generation_prompt=True)
                    if text.startswith(before):
                        replies.append((len(before), self._end_of_turn(text, len(before))))
                        continue
                if strict:
                    raise InputError("the model's chat template hides where a reply starts")
        return Document(text, tuple(replies), only_replies and (strict or bool(replies)))

    def _end_of_turn(self, text: str, start: int) -> int:
        marks = [self.encoder.decode([token]) for token in self.encoder.ends]
        found = [place + len(mark) for mark in marks if (place := text.find(mark, start)) >= 0]
        return min(found, default=len(text))

    def _render(self, chat: Chat, turns: int, **options: Any) -> str:
        if not self.encoder.tokenizer.chat_template:
            raise InputError("is a chat, but the model has no chat template")
        try:
            return render_chat(
                self.encoder.tokenizer, chat.turns[:turns], tools=chat.tools, **options
            )
        except (TemplateError, TypeError, ValueError) as error:
            raise InputError(f"the model's chat template fails on it: {error}") from None


def _with_reply(row: dict[str, Any], reply: Any) -> dict[str, Any]:
    """Return a preference pair's row with one of its replies, as a row for plain fine-tuning."""
    turns = [reply] if isinstance(reply, dict) else reply
    for key in (*_CHATS, "prompt"):
        if isinstance(row.get(key), list) and isinstance(turns, list):
            return row | {_CHATS[0]: row[key] + turns}
    if isinstance(turns, list):
        return row | {_CHATS[0]: turns}
    return row | {"output" if "instruction" in row else "completion": reply}


def training_examples(
    documents: Iterable[tuple[Document, int]], encoder: Encoder, length: int
) -> Iterator[tuple[Example, int]]:
    """Tokenise documents that each come with a number, as passages of at most `length` tokens."""
    pieces = ((piece, source) for document, source in documents for piece in document.pieces())
    for batch in batched(pieces, _BATCH):
        encoded = encoder.documents([piece.text for piece, _ in batch])
        for (piece, source), tokens in zip(batch, encoded, strict=True):
            if piece.only_replies:
                examples = _of_replies(tokens, _reply_places(piece, encoder), length)
            else:  # the passages overlap by one token, so that each token is predicted once
                starts = range(0, len(tokens) - 1, length - 1)
                examples = (Example.of_text(tokens[start : start + length]) for start in starts)
            yield from ((example, source) for example in examples)


def _reply_places(document: Document, encoder: Encoder) -> list[int]:
    """Return the places of the tokens that hold any part of a reply."""
    ends = encoder.token_ends(document.text)
    spans = (
        (bisect_right(ends, start), bisect_right(ends, end)) for start, end in document.replies
    )
    return [place for first, last in spans for place in range(max(1, first), last)]


def _of_replies(tokens: tuple[int, ...], places: list[int], length: int) -> Iterator[Example]:
    """Yield passages in which only `places` count. A later one starts with some of its prompt."""
    while places:
        fits = places[-1] < length
        start = 0 if fits else max(0, places[0] - length // 2)
        own = [place for place in places if place < start + length]
        ignored = sorted(set(range(own[-1] - own[0])) - {place - own[0] for place in own})
        yield Example(tokens[start : own[0]], tokens[own[0] : own[-1] + 1], ignored=tuple(ignored))
        places = places[len(own) :]
