"""Streams a corpus as documents, and cuts them into passages of tokens."""

import json
import logging
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from lacuna.common.errors import InputError, about, unknown
from lacuna.data.text import TextSource, locate, read_pieces
from lacuna.data.text_files import read_text
from lacuna.modeling.encoding import Encoder

_PIECE = 1 << 16
"""The characters that are tokenised as one text. A longer document is cut at a space."""
_AT_ONCE = 1 << 21
_SHORTEST = 50
"""A document of at most so many characters, such as a heading, is no passage of its own."""
logger = logging.getLogger(__name__)

Piece = tuple[str, bool]
"""A stretch of text, and whether a document ends with it."""


def joined_passages(
    source: TextSource, base: Path, encoder: Encoder, length: int
) -> Iterator[list[int]]:
    """Join the documents with blank lines, and yield passages of at most `length` tokens."""
    texts = (text + "\n\n" * last for text, last in _pieces(source, base))
    waiting: list[int] = []
    for tokens in _tokenised(chain.from_iterable(map(_cut, texts)), encoder):
        waiting += tokens
        whole = len(waiting) - len(waiting) % length
        yield from (waiting[start : start + length] for start in range(0, whole, length))
        del waiting[:whole]
    if encoder.decode(waiting).strip() and len(waiting) > 1:
        yield waiting


def truncated_passages(
    source: TextSource, base: Path, encoder: Encoder, length: int
) -> Iterator[list[int]]:
    """Yield the first `length` tokens of each document."""

    def beginnings() -> Iterator[str]:
        begins = True
        for text, last in _pieces(source, base):
            if begins and len(text.strip()) > _SHORTEST:
                yield text[:_PIECE]
            begins = last

    return (tokens[:length] for tokens in _tokenised(beginnings(), encoder) if len(tokens) > 1)


def _cut(text: str) -> Iterator[str]:
    start = 0
    while start < len(text):
        end = start + _PIECE
        if end < len(text) and (space := text.rfind(" ", start + 1, end)) > 0:
            end = space
        yield text[start:end]
        start = end


def _tokenised(texts: Iterable[str], encoder: Encoder) -> Iterator[list[int]]:
    """Tokenise in batches, which the tokenizer spreads over the cores."""
    options = {"add_special_tokens": False, "split_special_tokens": True, "verbose": False}
    batch, size = [], 0
    for text in chain(texts, [None]):
        if text is not None:
            batch.append(text)
            size += len(text)
        if batch and (text is None or size >= _AT_ONCE):
            yield from encoder.tokenizer(batch, return_attention_mask=False, **options).input_ids
            batch, size = [], 0


def _pieces(source: TextSource, base: Path) -> Iterator[Piece]:
    path = locate(source.use, base)
    files = sorted(path.rglob("[!.]*.txt")) if path.is_dir() and not source.config else []
    for file in files:
        yield from read_pieces(TextSource(use=str(file)), base)
        yield "", True
    if path.is_file() and path.suffix.lower() in (".json", ".jsonl"):
        with about(path):
            yield from ((text, True) for text in _json_documents(path, source.column) if text)
    elif not files:
        yield from read_pieces(source, base)


def _json_documents(path: Path, column: str) -> Iterator[str | None]:
    """Yield the documents of a JSON array or of JSON Lines, each a string or an object."""
    for number, row in _json_values(path):
        if isinstance(row, dict) and column not in row:
            raise InputError(f"row {number}: {unknown('column', column, row)}")
        if not isinstance(text := row[column] if isinstance(row, dict) else row, str | None):
            raise InputError(f"row {number}: holds no text")
        yield text


def _json_values(path: Path) -> Iterator[tuple[int, Any]]:
    number = 1
    try:
        text = read_text(path, logger.warning) if path.suffix.lower() == ".json" else ""
        if text.lstrip().startswith("["):
            yield from enumerate(json.loads(text), 1)
            return
        with path.open("rb") as stream:
            for number, line in enumerate(stream, 1):
                if line.strip():
                    yield number, json.loads(line)
    except (ValueError, RecursionError) as error:
        raise InputError(f"row {number}: cannot be read as JSON in UTF-8: {error}") from None
