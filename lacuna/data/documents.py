"""Cuts a corpus into passages of tokens."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from lacuna.common.iterables import batched
from lacuna.data.corpus import Corpus, TextSource
from lacuna.data.corpus_files import Piece, TextFile
from lacuna.modeling.encoding import Encoder

_PIECE = 1 << 16
"""The characters that are tokenised as one text. A longer document is cut at a space."""
_AT_ONCE = 1 << 21


def read_passages(
    source: TextSource, base: Path, encoder: Encoder, length: int, end: int
) -> Iterator[list[int]]:
    """Yield whole passages for a reader that may stop early. The token `end` parts documents."""
    corpus = Corpus(source, base, partly=True)
    is_one_text = not corpus.is_folder and isinstance(next(iter(corpus.files.values())), TextFile)
    passages = _passages(corpus, encoder, length, [] if is_one_text else [end])
    return (passage for passage in passages if len(passage) == length)


def joined_passages(pieces: Iterable[Piece], encoder: Encoder, length: int) -> Iterator[list[int]]:
    """Join the documents with blank lines, and yield passages of at most `length` tokens."""
    texts = (f"{text}\n\n" if last else text for text, last in pieces)
    parts = ((part, False) for text in texts for part in _cut(text))
    for passage in _passages(parts, encoder, length, []):
        if len(passage) == length or (len(passage) > 1 and encoder.decode(passage).strip()):
            yield passage


def truncated_passages(
    pieces: Iterable[Piece], encoder: Encoder, length: int, shortest: int
) -> Iterator[list[int]]:
    """Yield the first `length` tokens of each document that has `shortest` characters."""

    def beginnings() -> Iterator[Piece]:
        begins = True
        for text, last in pieces:
            if begins and len(text.strip()) >= shortest:
                yield text[:_PIECE], True
            begins = last

    return (tokens[:length] for tokens in _tokenised(beginnings(), encoder, []) if len(tokens) > 1)


def _passages(
    pieces: Iterable[Piece], encoder: Encoder, length: int, end: list[int]
) -> Iterator[list[int]]:
    return batched(chain.from_iterable(_tokenised(pieces, encoder, end)), length)


def _cut(text: str) -> Iterator[str]:
    start = 0
    while start < len(text):
        end = start + _PIECE
        if end < len(text) and (space := text.rfind(" ", start + 1, end)) > 0:
            end = space
        yield text[start:end]
        start = end


def _tokenised(pieces: Iterable[Piece], encoder: Encoder, end: list[int]) -> Iterator[list[int]]:
    """Tokenise in batches, which the tokenizer spreads over the cores. `end` follows a document.

    The batches start small and double, so that little is wasted on a reader that stops early.
    """
    options = {"add_special_tokens": False, "split_special_tokens": True, "verbose": False}
    rest, size = iter(pieces), 0
    while batch := _take(rest, size):
        texts = [text for text, _ in batch]
        rows = encoder.tokenizer(texts, return_attention_mask=False, **options).input_ids
        yield from (row + end if last else row for row, (_, last) in zip(rows, batch, strict=True))
        size = min(2 * sum(map(len, texts)), _AT_ONCE)


def _take(pieces: Iterator[Piece], characters: int) -> list[Piece]:
    taken = []
    for piece in pieces:
        taken.append(piece)
        if (characters := characters - len(piece[0])) <= 0:
            break
    return taken
