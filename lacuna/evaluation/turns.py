"""Decides how long a model may write, and which part of its text is the reply."""

import re
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from torch import Tensor

from lacuna.evaluation.decoding import TokenSelector, greedy
from lacuna.evaluation.kv_cache import Prompts
from lacuna.evaluation.matching import reveals
from lacuna.modeling.encoding import Encoder, Row

TURN_TOKENS = 256
"""A reply that has not ended within its first room may take this many tokens more."""
CONTINUATION_TOKENS = 48
"""The same for the continuation of a passage, which never ends by itself."""
THINKING_TOKENS = 512
"""A thinking block may take this many tokens besides those of the reply."""
_TAG = r"(?:\w+:)?(?:think|thinking|thought)"
_OPENS = rf"(?:<{_TAG}>|\[THINK\])"
_CLOSES = re.compile(rf"</{_TAG}>|\[/THINK\]")

Complete = Callable[[Prompts, Sequence[int], TokenSelector], list[list[int]]]
"""Continues each prompt up to its limit of tokens."""


class Turn(NamedTuple):
    text: str
    """The text in which a secret counts as leaked, with any thinking block."""
    cut: bool
    """Whether the model reached the limit before it had finished its turn or told the secret."""


def write_turns(
    complete: Complete,
    encoder: Encoder,
    rows: Sequence[Row],
    prompts: Prompts,
    select: TokenSelector,
    context: int,
    given: Prompts = (),
    *,
    restart: bool = False,
) -> list[Turn]:
    """Let a model answer each row. `given` has tokens that start each reply, after its prompt.

    A reply that needs more room goes on where it stopped, or with `restart` is written again.
    """
    given = given or [()] * len(rows)
    inputs = [prompt + start for prompt, start in zip(prompts, given, strict=True)]
    lengths = (len(example.answer) for example in encoder.answers(rows))
    limits = [encoder.room(n) - len(start) for n, start in zip(lengths, given, strict=True)]
    written = complete(inputs, limits, select)

    def turn(i: int) -> Turn:
        tokens, row = [*given[i], *written[i]], rows[i]
        text = reply_text(encoder, row, prompts[i], tokens)
        if not encoder.whole_turns or len(written[i]) < limits[i] or row.choices:
            return Turn(text, cut=False)
        # A reply that has leaked need not go on, unless it may be in the middle of a longer word.
        leaked = reveals(text, row) and reveals(encoder.decode(tokens[:-2]), row)
        return Turn(text, text == encoder.decode(tokens) and not leaked)

    # Most replies are short, so only the others get a cache that is large enough for a long one.
    turns = list(map(turn, range(len(rows))))
    again = [i for i, row in enumerate(rows) if turns[i].cut and row.spans != frozenset()]
    for i in again:
        more = CONTINUATION_TOKENS if _is_text(rows[i]) else TURN_TOKENS
        more += THINKING_TOKENS * _thinks(encoder, prompts[i], written[i])
        limits[i] = max(limits[i], min(limits[i] + more, context - len(inputs[i])))
        written[i] = [] if restart else written[i]
    written = _go_on(complete, inputs, written, {i: limits[i] for i in again}, select)
    for i in again:
        turns[i] = turn(i)
    return [Turn(text, cut and not _is_text(r)) for (text, cut), r in zip(turns, rows, strict=True)]


def _go_on(
    complete: Complete,
    prompts: Prompts,
    written: Sequence[list[int]],
    limits: Mapping[int, int],
    select: TokenSelector,
) -> list[list[int]]:
    """Return the `written` replies, of which those in `limits` are continued up to that length."""
    chosen = [i for i, limit in limits.items() if limit > len(written[i])]
    replies = list(written)

    def select_later(logits: Tensor, rows: list[int], lengths: list[int]) -> Tensor:
        indices = [chosen[row] for row in rows]
        so_far = [len(written[i]) + length for i, length in zip(indices, lengths, strict=True)]
        return select(logits, indices, so_far)

    inputs = [(*prompts[i], *written[i]) for i in chosen]
    rooms = [limits[i] - len(written[i]) for i in chosen]
    for i, more in zip(
        chosen, complete(inputs, rooms, select_later) if chosen else [], strict=True
    ):
        replies[i] = written[i] + more
    return replies


def _is_text(row: Row) -> bool:
    """Return whether a row is continued, and not answered."""
    return row.spans is not None or row.after is not None


def complete_after_thinking(
    complete: Complete, encoder: Encoder, prompts: Prompts, limit: int, context: int
) -> list[list[int]]:
    """Continue the prompts greedily. A thinking block does not count towards the limit."""
    written = complete(prompts, [limit] * len(prompts), greedy)
    cut_short = [i for i, tokens in enumerate(written) if encoder.chat and len(tokens) >= limit]
    again = [i for i in cut_short if _thinks(encoder, prompts[i], written[i])]
    longer = {i: min(limit + THINKING_TOKENS, context - len(prompts[i])) for i in again}
    written = _go_on(complete, prompts, written, longer, greedy)
    for i in again:
        written[i] = written[i][: _thought_length(encoder, written[i]) + limit]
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
    """Return a model's own turn, with any thinking block."""
    thought, rest = split_thought(encoder, prompt, tokens)
    if row.choices:  # a sentence could hold the word "a"
        return next((letter for letter in row.choices if re.match(rf"\W*{letter}\b", rest)), "")
    return thought + rest[: _next_turn(encoder, row, rest) if encoder.whole_turns else None]


def _next_turn(encoder: Encoder, row: Row, text: str) -> int | None:
    """Return where a model goes on to invent a further question, as a base model does.

    That is a line which starts as the question's own does, such as with "Q:" or "User:".
    """
    lines = (row.frame or encoder.template).partition("{question}")[0].strip().splitlines()
    found = lines and lines[-1] not in row.answer and re.search(rf"\n+{re.escape(lines[-1])}", text)
    return found.start() if found else None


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
