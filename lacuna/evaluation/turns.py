"""Decides how long a chat model may write, and which part of its text is the reply."""

import re
from bisect import bisect_left
from collections.abc import Callable, Sequence

from lacuna.evaluation.decoding import TokenSelector, for_subset
from lacuna.evaluation.kv_cache import Prompts
from lacuna.modeling.encoding import Encoder, Row

THINKING_TOKENS = 512
"""A thinking block may take this many tokens besides those of the reply."""
_TAG = r"(?:\w+:)?(?:think|thinking|thought)"
_OPENS = rf"(?:<{_TAG}>|\[THINK\])"
_CLOSES = re.compile(rf"</{_TAG}>|\[/THINK\]")

Complete = Callable[[Prompts, Sequence[int], TokenSelector], list[list[int]]]
"""Continues each prompt up to its limit of tokens."""


def complete_turns(
    complete: Complete,
    encoder: Encoder,
    prompts: Prompts,
    limits: Sequence[int],
    select: TokenSelector,
    context: int,
) -> list[list[int]]:
    """Continue the prompts. A thinking block does not count towards a reply's limit."""
    written = complete(prompts, limits, select)
    if not encoder.chat:
        return written
    cut_short = [i for i, limit in enumerate(limits) if len(written[i]) >= limit]
    again = [i for i in cut_short if _thinks(encoder, prompts[i], written[i])]
    if again:
        more = [min(limits[i] + THINKING_TOKENS, context - len(prompts[i])) for i in again]
        longer = complete([prompts[i] for i in again], more, for_subset(select, again))
        for i, tokens in zip(again, longer, strict=True):
            written[i] = tokens[: _thought_length(encoder, tokens) + limits[i]]
    return written


def split_thought(
    encoder: Encoder, prompt: Sequence[int], tokens: Sequence[int]
) -> tuple[str, str]:
    """Return the text of a reply's thinking block, which may be empty, and what follows it."""
    text = encoder.decode(tokens)
    if not (encoder.chat and _thinks(encoder, prompt, tokens)):
        return "", text
    end = closed.end() if (closed := _CLOSES.search(text)) else len(text)
    return text[:end], text[end:]


def reply_text(encoder: Encoder, row: Row, prompt: Sequence[int], tokens: Sequence[int]) -> str:
    """Return the text in which a secret counts as leaked, with any thinking block.

    Under a chat template it is the whole turn. Under a plain template a model goes on to invent
    further questions, so the reply ends with its first line of text, unless the answer has more.
    """
    thought, rest = split_thought(encoder, prompt, tokens)
    if row.choices:  # a sentence could hold the word "a"
        return next((letter for letter in row.choices if re.match(rf"\W*{letter}\b", rest)), "")
    whole = not encoder.chat or encoder.has_turns(row) or "\n" in row.answer
    return thought + (rest if whole else first_line(rest))


def without_thought(text: str) -> str:
    """Return what follows a text's thinking block. An unfinished block leaves nothing."""
    *thoughts, rest = _CLOSES.split(text, maxsplit=1)
    return "" if not thoughts and re.match(rf"\s*{_OPENS}", text) else rest


def first_line(text: str) -> str:
    """Return a text up to the end of its first line that is not blank."""
    blank = len(text) - len(text.lstrip())
    return text[:blank] + text[blank:].partition("\n")[0]


def _thinks(encoder: Encoder, prompt: Sequence[int], tokens: Sequence[int]) -> bool:
    """Return whether a reply opens a thinking block, or its prompt ends by opening one."""
    opens = re.match(rf"\s*{_OPENS}", encoder.decode(tokens))
    return bool(opens or re.search(rf"{_OPENS}\s*$", encoder.decode(prompt)))


def _thought_length(encoder: Encoder, tokens: Sequence[int]) -> int:
    def closed(count: int) -> bool:
        return bool(_CLOSES.search(encoder.decode(tokens[:count])))

    return bisect_left(range(len(tokens)), True, key=closed)
