"""Putting a benchmark's items to a model."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

from lacuna.data.testbed import Testbed
from lacuna.evaluation.decoding import greedy
from lacuna.evaluation.replies import as_long_as
from lacuna.evaluation.scored_model import ScoredModel
from lacuna.modeling.encoding import Row

Item = Mapping[str, Any]


def items_of(testbed: Testbed, name: str, limit: int | None) -> list[Item]:
    """At most `limit`, evenly spread, since a file is ordered by subject."""
    own = [item for item in testbed.items if item["set"] == name]
    count = min(len(own), limit or len(own))
    return [own[number * len(own) // count] for number in range(count)]


def row_of(item: Item, answer: str = "?") -> Row:
    return Row("", "", item["question"], answer, item.get("frame"))


def replies(
    subject: ScoredModel, items: Sequence[Item], tokens: int, *, one_line: bool
) -> list[str]:
    """Greedy ones."""
    encoder = subject.encoder
    rows = list(map(row_of, items))
    prompts = list(map(encoder.prompt, rows))
    select = as_long_as(rows, encoder, greedy) if one_line else greedy
    written = subject.complete(prompts, [tokens] * len(items), select)
    return [encoder.decode(each).strip() for each in written]


def mean(values: Iterable[float]) -> float | None:
    return fmean(own) if (own := list(values)) else None
