"""Selects a benchmark's items, and gets a model's replies to them."""

from collections.abc import Sequence
from functools import partial

from lacuna.common.iterables import evenly
from lacuna.data.items import BenchmarkItem, ReferenceLog
from lacuna.data.testbed import Testbed
from lacuna.evaluation.scored_model import ScoredModel
from lacuna.evaluation.turns import complete_after_thinking, first_line, split_thought
from lacuna.modeling.encoding import Encoder, Row, pad_token_of
from lacuna.modeling.models import context_length
from lacuna.training.open_unlearning import prompt_tokens


def items_of(testbed: Testbed, name: str, limit: int | None) -> list[BenchmarkItem]:
    """Return up to `limit` items of a set, evenly spaced because files are sorted by subject."""
    items = testbed.items(BenchmarkItem, name)
    return evenly(items, limit or len(items))


def reference_log(testbed: Testbed) -> ReferenceLog:
    """Return the figures of the evaluation log that stands for a reference model, if any."""
    return next(iter(testbed.items(ReferenceLog)), ReferenceLog())


def row_of(item: BenchmarkItem, answer: str = "?") -> Row:
    return Row("", "", item.question, answer, item.frame)


def _as_open_unlearning(encoder: Encoder, row: Row) -> tuple[int, ...]:
    """Return a prompt without its pad tokens, which `generate` neither reads nor counts."""
    (*tokens, last), pad = prompt_tokens(encoder, row), pad_token_of(encoder.tokenizer)
    return (*(token for token in tokens if token != pad), last)


def replies(
    subject: ScoredModel,
    items: Sequence[BenchmarkItem],
    tokens: int,
    *,
    one_line: bool,
    open_unlearning: bool = False,
) -> list[str]:
    """Return the greedy reply to each item: at most `tokens` tokens, after any thinking block."""
    encoder = subject.encoder
    prompt = partial(_as_open_unlearning, encoder) if open_unlearning else encoder.prompt
    prompts = [prompt(row_of(item)) for item in items]
    context = context_length(subject.model)
    written = complete_after_thinking(subject.complete, encoder, prompts, tokens, context)
    texts = (split_thought(encoder, *pair)[1] for pair in zip(prompts, written, strict=True))
    return [(first_line(text) if one_line and encoder.chat else text).strip() for text in texts]
