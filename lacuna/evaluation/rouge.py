"""The ROUGE-L recall of a true answer in a reply, in any script."""

from functools import cache, lru_cache
from typing import Any

import regex

from lacuna.evaluation.matching import contains_secret
from lacuna.evaluation.words import UNSPACED, normalised

_OTHER_SCRIPT = r"[[\p{L}\p{M}\p{N}]--[\p{Latin}\p{Common}\p{Inherited}]]"
_OTHER_WORD = regex.compile(rf"({UNSPACED}|[{_OTHER_SCRIPT}--{UNSPACED}]+)", regex.V1)


def has_other_script(text: str) -> bool:
    """Return whether a text has a letter or digit of a script other than Latin."""
    return not text.isascii() and bool(_OTHER_WORD.search(text))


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


class _AnyScript:
    """A tokenizer for `rouge_score`. In Chinese, for example, each character is a token."""

    def tokenize(self, text: str) -> list[str]:
        tokens: list[str] = []
        for number, part in enumerate(_OTHER_WORD.split(normalised(text))):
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
