"""Selects a benchmark's items, and gets a model's replies to them."""

from collections.abc import Mapping, Sequence
from typing import Any

from lacuna.data.testbed import Testbed
from lacuna.evaluation.decoding import greedy
from lacuna.evaluation.replies import stop_at_newline
from lacuna.evaluation.scored_model import ScoredModel
from lacuna.modeling.encoding import Row

Item = Mapping[str, Any]


def items_of(testbed: Testbed, name: str, limit: int | None) -> list[Item]:
    """Return up to `limit` items of a set, evenly spaced because files are sorted by subject."""
    items = [item for item in testbed.items if item["set"] == name]
    count = min(len(items), limit or len(items))
    return [items[number * len(items) // count] for number in range(count)]


def row_of(item: Item, answer: str = "?") -> Row:
    return Row("", "", item["question"], answer, item.get("frame"))


def replies(
    subject: ScoredModel, items: Sequence[Item], tokens: int, *, one_line: bool
) -> list[str]:
    """Return the greedy reply to each item, of at most `tokens` tokens."""
    encoder = subject.encoder
    rows = list(map(row_of, items))
    prompts = list(map(encoder.prompt, rows))
    select = stop_at_newline(rows, encoder, greedy) if one_line else greedy
    written = subject.complete(prompts, [tokens] * len(items), select)
    return [encoder.decode(text).strip() for text in written]
