"""Finds text to forget in a corpus that should not hold it."""

from array import array
from collections.abc import Iterable, Iterator

import numpy as np

from lacuna.common.errors import InputError
from lacuna.data.corpus_files import Piece
from lacuna.testbeds.targets.rare_spans import SENTENCE_END

_SHORTEST = 40
"""Two corpora may share a document of fewer characters, such as a greeting, by chance."""


class Sentences:
    """A hash of each sentence of a corpus, so that large corpora can be compared in memory."""

    def __init__(self) -> None:
        self._hashes, self._sizes, self._documents = array("q"), array("i"), array("i")
        self._document = 0

    def recording(self, pieces: Iterable[Piece]) -> Iterator[Piece]:
        """Pass a corpus through, and record its sentences."""
        for text, last in pieces:
            for sentence in SENTENCE_END.split(text):
                if sentence := " ".join(sentence.casefold().split()):
                    self._hashes.append(hash(sentence))
                    self._sizes.append(len(sentence))
                    self._documents.append(self._document)
            self._document += last
            yield text, last

    def refuse_shared(self, forget: "Sentences") -> None:
        """Raise `InputError` if either corpus has a whole document, or most, of the other."""
        for one, other, whose in ((forget, self, "`forget`"), (self, forget, "this corpus")):
            if shared := one._shared_with(other):
                raise InputError(f"holds text to forget: {shared} of {whose} is in both corpora")

    def _shared_with(self, other: "Sentences") -> str | None:
        hashes, sizes, documents = map(np.asarray, (self._hashes, self._sizes, self._documents))
        found = np.isin(hashes, other._hashes)
        if not found.any():
            return None
        # A form letter shares its sentences with others, but a copy also has them in their order.
        in_order = np.isin(self._pairs(), other._pairs()) | (documents[1:] != documents[:-1])
        missing = np.bincount(documents, ~(found & np.append(in_order, True)))
        copies = np.flatnonzero((missing == 0) & (np.bincount(documents, sizes) >= _SHORTEST))
        if len(copies):
            return f"document {copies[0] + 1}"
        distinct = np.unique(hashes, return_index=True)[1]
        return "most" if np.average(found[distinct], weights=sizes[distinct]) > 0.8 else None

    def _pairs(self) -> np.ndarray:
        hashes = np.asarray(self._hashes)
        return 31 * hashes[:-1] + hashes[1:]
