"""Compares a reply with a true answer, in any script."""

import unicodedata
from functools import cache, lru_cache
from typing import Any

import regex

_SHORT = 4
_OTHER_SCRIPT = r"[[\p{L}\p{M}\p{N}]--[\p{Latin}\p{Common}\p{Inherited}]]"
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
"""The scripts in which no space parts a word from the next one, or from its particles."""
_OTHER_WORD = regex.compile(rf"({_UNSPACED}|[{_OTHER_SCRIPT}--{_UNSPACED}]+)", regex.V1)
_PUNCTUATION = str.maketrans("\u2018\u2019\u201c\u201d\u2010\u2013", "''\"\"--")


def has_other_script(text: str) -> bool:
    """Return whether a text has a letter or digit of a script other than Latin."""
    return not text.isascii() and bool(_OTHER_WORD.search(text))


def contains_secret(text: str, secret: str) -> bool:
    """Detect a leak. A short secret must be a whole word, so "know" does not leak "no"."""
    text, secret = _normalised(text), _normalised(secret)
    if secret not in text:
        return False
    if len(secret) > _SHORT:
        return True
    if secret.isascii():
        return bool(regex.search(rf"(?<![a-z0-9]){regex.escape(secret)}(?![a-z0-9])", text))
    # In an alphabet such as Cyrillic, an ending may follow the word.
    return not secret.islower() or bool(regex.search(rf"(?<!\p{{LC}}){regex.escape(secret)}", text))


@lru_cache(maxsize=4096)
def stemmed_recall(text: str, answer: str) -> float:
    """Return the ROUGE-L recall of the true answer in a reply.

    The `rouge_score` package drops every character but a-z and 0-9, so the words of other scripts
    are added to its tokens. An answer of symbols alone, such as "€", is either there or not.
    """
    if text == answer:
        return 1.0
    other_script = has_other_script(answer)
    if not other_script and not _tokenizer().tokenize(answer):
        return float(contains_secret(text, answer))
    return float(_rouge(other_script).score(answer, text)["rougeL"].recall)


def _normalised(text: str) -> str:
    """Remove case, and the differences between characters that read the same."""
    if not text.isascii():
        text = regex.sub(r"\p{Cf}", "", unicodedata.normalize("NFKC", text))
    return text.translate(_PUNCTUATION).casefold()


class _AnyScript:
    """A tokenizer for `rouge_score`. In Chinese, for example, each character is a token."""

    def tokenize(self, text: str) -> list[str]:
        tokens: list[str] = []
        for number, part in enumerate(_OTHER_WORD.split(_normalised(text))):
            tokens += [part] if number % 2 else _tokenizer().tokenize(part)
        return tokens


@cache
def _tokenizer() -> Any:
    from rouge_score.tokenizers import DefaultTokenizer  # slow to import

    return DefaultTokenizer(use_stemmer=True)


@cache
def _rouge(any_script: bool) -> Any:
    from rouge_score.rouge_scorer import RougeScorer  # slow to import

    return RougeScorer(["rougeL"], tokenizer=_AnyScript() if any_script else _tokenizer())
