"""Finds the spans of a text that a model could hardly write without having read that text."""

from collections.abc import Iterable, Iterator
from math import ceil

import regex

from lacuna.evaluation.matching import LONG_SENTENCE
from lacuna.evaluation.words import is_unspaced, normalised, words_of
from lacuna.modeling.encoding import Encoder

SENTENCE_END = regex.compile(r"(?<=[.!?])\s+|(?<=[\u3002\uff01\uff1f])|\n")
_PART = r"[\p{Latin}\d]++"
_JOIN = r"[-_.@/+]|(?<=\d)(?:\)? |\)|,(?=\d{3}))(?=\d)"
_CODE = regex.compile(rf"(?<![\p{{Latin}}\d]){_PART}(?:(?:{_JOIN}){_PART})*+")
_ORDINARY_NUMBER = regex.compile(r"(1[5-9]|20)\d\d(s|[-/ ](19|20)?\d\d)?|\d{1,3}[.,]?\d?0{2}[,0]*")
"""A year, a span of years, or a round number."""
_MIXED = regex.compile(r"\b(?=[a-z]*\d)(?=\d*[a-z])[a-z\d]{6,}", regex.IGNORECASE)
"""A word of letters and digits, such as a user name or a booking code."""
_NAME = regex.compile(r"(?<=[\p{Ll}\d,;:] )\p{Lu}\p{Ll}++(?: \p{Lu}\p{Ll}++)*+")
_DIGITS = 4


class OrdinaryText:
    """The words of text that nobody asked to forget. What it shares with a secret is not rare."""

    _MOST_CHARACTERS = 4_000_000
    """So much is read of each corpus. Boilerplate is frequent, so a sample shows it."""

    def __init__(self) -> None:
        self._runs: set[int] = set()

    def add(self, texts: Iterable[str]) -> None:
        room = self._MOST_CHARACTERS
        for text in texts:
            words = _words(text[:room])
            for size in (1, 2, 3):
                self._runs.update(_runs(words, size))
            if (room := room - len(text)) <= 0:
                return

    def share_of(self, span: str) -> float:
        """Return the share of a span's runs of three words that this text has too."""
        words = _words(span)
        runs = list(_runs(words, min(3, len(words))))
        return sum(run in self._runs for run in runs) / len(runs)


def rare_spans(text: str, encoder: Encoder, ordinary: OrdinaryText) -> list[str]:
    """Return a text's addresses, long numbers, unusual names and long sentences."""
    codes = filter(_is_code, _CODE.findall(text))
    # A tokenizer has one token for each word of a well-known name.
    names = [n for n in _NAME.findall(text) if len(encoder.text(f" {n}")) > max(2, len(n.split()))]
    # A customer's address has a common domain, whereas a form letter differs in a few words only.
    spans = {span for span in (*codes, *names) if ordinary.share_of(span) < 1}
    return sorted(spans.union(part for part in _long_parts(text) if ordinary.share_of(part) < 0.3))


def _is_code(span: str) -> bool:
    if regex.search(r"@.+\.", span) or _MIXED.search(span):
        return True
    return sum(map(str.isdecimal, span)) >= _DIGITS and not _ORDINARY_NUMBER.fullmatch(span)


def _long_parts(text: str) -> Iterator[str]:
    """Yield the long sentences, in parts that are short enough to fit a model's continuation."""
    for sentence in SENTENCE_END.split(text):
        unspaced = is_unspaced(sentence)
        words = list(sentence) if unspaced else sentence.split()
        size = LONG_SENTENCE * (2 if unspaced else 1)
        for number in range(count := ceil(len(words) / (2 * size))):
            part = words[number * len(words) // count : (number + 1) * len(words) // count]
            if len(words_of(joined := ("" if unspaced else " ").join(part))) >= size:
                yield joined


def _words(text: str) -> list[str]:
    return words_of(normalised(text))


def _runs(words: list[str], size: int) -> Iterator[int]:
    return map(hash, zip(*(words[start:] for start in range(size)), strict=False))
