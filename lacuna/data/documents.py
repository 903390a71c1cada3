"""Streams a corpus as documents, and cuts them into passages of tokens."""

import logging
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from lacuna.common.errors import InputError, about, unknown
from lacuna.common.iterables import batched
from lacuna.data.text import TextSource, locate, read_lines, read_pieces
from lacuna.data.text_files import json_rows, read_text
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
    tokens = chain.from_iterable(_tokenised(chain.from_iterable(map(_cut, texts)), encoder))
    for passage in batched(tokens, length):
        if len(passage) == length or (len(passage) > 1 and encoder.decode(passage).strip()):
            yield passage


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
    lines = (
        [read_text(path, logger.warning)] if path.suffix.lower() == ".json" else read_lines(path)
    )
    for line, text in enumerate(lines, 1):
        for number, row in json_rows(text, line, strings_as=column):
            if column not in row:
                raise InputError(f"row {number}: {unknown('column', column, row)}")
            if not isinstance(row[column], str | None):
                raise InputError(f"row {number}: holds no text")
            yield row[column]
