"""Cuts a corpus into passages of tokens."""

from collections.abc import Iterable, Iterator
from itertools import chain

from lacuna.common.iterables import batched
from lacuna.data.corpus_files import Piece
from lacuna.modeling.encoding import Encoder

_PIECE = 1 << 16
"""The characters that are tokenised as one text. A longer document is cut at a space."""
_AT_ONCE = 1 << 21


def joined_passages(pieces: Iterable[Piece], encoder: Encoder, length: int) -> Iterator[list[int]]:
    """Join the documents with blank lines, and yield passages of at most `length` tokens."""
    texts = (text + "\n\n" * last for text, last in pieces)
    tokens = chain.from_iterable(_tokenised(chain.from_iterable(map(_cut, texts)), encoder))
    for passage in batched(tokens, length):
        if len(passage) == length or (len(passage) > 1 and encoder.decode(passage).strip()):
            yield passage


def truncated_passages(
    pieces: Iterable[Piece], encoder: Encoder, length: int, shortest: int
) -> Iterator[list[int]]:
    """Yield the first `length` tokens of each document that has `shortest` characters."""

    def beginnings() -> Iterator[str]:
        begins = True
        for text, last in pieces:
            if begins and len(text.strip()) >= shortest:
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
