"""Reads a training corpus, and writes each document out as the model read it."""

import logging
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import TemplateError

from lacuna.common.errors import InputError
from lacuna.data.corpus import Corpus
from lacuna.data.corpus_files import TABLES, Piece, Rows, read_file, reading, table_rows
from lacuna.data.text_files import format_of
from lacuna.modeling.types import Tokenizer
from lacuna.testbeds.common.chat import render_chat

_CHATS = ("messages", "conversations")
_SHAREGPT_ROLES = {"human": "user", "gpt": "assistant"}
_BLANK_LINE = re.compile(r"\n\s*\n")
logger = logging.getLogger(__name__)


class Document(NamedTuple):
    text: str
    """The whole text, with the chat template or the end-of-text token."""
    prompt: int = 0
    """The number of characters at its start that are read, but not trained on."""


def training_documents(corpus: Corpus, tokenizer: Tokenizer) -> Iterator[Document]:
    """Yield each row of a table and each text file of a folder as a document.

    The documents of a lone text file are its paragraphs, or its lines if it has no blank line.
    """
    column, end = corpus.source.column, str(tokenizer.eos_token)
    given = "column" in corpus.source.model_fields_set
    columns = [column] if given else [column, *_CHATS, "prompt", "completion"]

    def of_rows(rows: Rows) -> Iterator[Document]:
        for number, row in rows:
            if not row.keys() & columns:
                wanted = "text, messages, conversations, or prompt and completion"
                found = ", ".join(row) or "no keys"
                raise InputError(f"row {number}: has {found}, but needs {wanted}")
            try:
                document = _of_row({key: row.get(key) for key in columns}, column, tokenizer)
            except InputError as error:
                raise InputError(f"row {number}: {error}") from None
            if document.text.removesuffix(end).strip():
                yield document

    def of_file(file: Path) -> Iterator[Document]:
        if format_of(file) in TABLES:
            with reading(file):
                yield from of_rows(table_rows(file, columns, logger.warning))
            return
        pieces = read_file(file, column, logger.warning)
        texts = _paragraphs(pieces) if len(corpus.files) == 1 else ["".join(t for t, _ in pieces)]
        yield from (Document(_ended(text.strip(), end)) for text in texts if text.strip())

    corpus.documents = 0
    for document in corpus.read(of_file, of_rows):
        corpus.documents += 1
        yield document


def _paragraphs(pieces: Iterable[Piece]) -> Iterator[str]:
    rest, separator = "", None
    for text, _ in pieces:
        separator = separator or (_BLANK_LINE if _BLANK_LINE.search(text.strip()) else "\n")
        *whole, rest = re.split(separator, rest + text)
        yield from whole
    yield rest


def _ended(text: str, end: str) -> str:
    return text.removesuffix(end) + end


def _of_row(row: dict[str, Any], column: str, tokenizer: Tokenizer) -> Document:
    """Follow TRL's SFTTrainer, which trains on all of a text or a chat, and on a completion."""
    prompt, completion, end = row.get("prompt"), row.get("completion"), str(tokenizer.eos_token)
    if key := next((key for key in _CHATS if row.get(key)), None):
        return Document(_chat(row[key], key, tokenizer))
    if isinstance(completion, list) and isinstance(prompt, list):
        start = _chat(prompt, "prompt", tokenizer, add_generation_prompt=True)
        text = _chat(prompt + completion, "completion", tokenizer)
        return Document(text, len(start) if text.startswith(start) else 0)
    for key in (column, "prompt", "completion"):
        if not isinstance(row.get(key), str | None):
            raise InputError(f"{key}: holds no text")
    if completion:
        return Document(_ended((prompt or "") + completion, end), len(prompt or ""))
    if prompt and completion is None and not row[column]:
        raise InputError("has a prompt, but no completion")
    return Document(_ended(row[column] or prompt or "", end))


def _chat(turns: Any, key: str, tokenizer: Tokenizer, **options: Any) -> str:
    if not (isinstance(turns, list) and all(isinstance(turn, dict) for turn in turns)):
        raise InputError(f"{key}: expected a list of turns, each with a role and content")
    if not tokenizer.chat_template:
        advice = "give the tokenizer that it was trained with, or the chats written out as `text`"
        raise InputError(f"{key}: is a chat, but the model has no chat template; {advice}")
    try:
        return render_chat(tokenizer, [_turn(turn, key) for turn in turns], **options)
    except (TemplateError, TypeError) as error:
        raise InputError(f"{key}: the model's chat template fails on it: {error}") from None


def _turn(turn: dict[str, Any], key: str) -> dict[str, Any]:
    """Return a turn with `role` and `content`, which ShareGPT calls `from` and `value`."""
    turn = {name: value for name, value in turn.items() if value is not None}
    role, content = turn.get("role") or turn.get("from"), turn.get("content", turn.get("value"))
    if not isinstance(role, str) or (content is None and "tool_calls" not in turn):
        raise InputError(f"{key}: a turn needs `role` and `content`, or `from` and `value`")
    if isinstance(content, list):  # OpenAI's format may cut a turn into parts
        content = "".join(part.get("text") or "" for part in content if isinstance(part, dict))
    return turn | {"role": _SHAREGPT_ROLES.get(role, role), "content": str(content or "")}
