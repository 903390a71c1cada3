"""Scores every cell of the blocks' tables."""

import operator
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, islice, takewhile
from typing import Any

import numpy as np
import torch

from lacuna.common.errors import Diverged
from lacuna.common.iterables import batched
from lacuna.data.facts import Fact
from lacuna.distributed import ranks
from lacuna.evaluation.batches import scoring_batches
from lacuna.evaluation.identifiers import look_alikes
from lacuna.evaluation.scored_model import ScoredModel
from lacuna.modeling.answers import predict
from lacuna.modeling.encoding import Encoder, Example, Row
from lacuna.modeling.models import context_length
from lacuna.scorers.linkage.blocks import Block, LookAlikeBlock
from lacuna.scorers.linkage.statistics import LookAlikeTable, LossTable, PooledLinkage, Table


def cache_key(blocks: Sequence[Block]) -> list[Any]:
    return ["losses", [block.key() for block in blocks]]


def loss_tables(subject: ScoredModel, blocks: Sequence[Block]) -> list[Table]:
    return as_tables(blocks, subject.cached(cache_key(blocks), lambda: losses(subject, blocks)))


def pooled_linkage(
    subject: ScoredModel, blocks: Sequence[Block], seed: int
) -> PooledLinkage | None:
    return PooledLinkage(loss_tables(subject, blocks), seed) if blocks else None


def as_tables(blocks: Sequence[Block], stored: Sequence[Any]) -> list[Table]:
    def table(block: Block, cells: Any) -> Table:
        people = [fact.id for fact in block.facts]
        whole, first = np.array(cells).transpose(2, 0, 1)
        if not isinstance(block, LookAlikeBlock):
            return LossTable(people, list(map(block.secret, block.facts)), whole, first)
        own = [[*map(f.value.startswith, look_alikes(f.value))].index(True) for f in block.facts]
        return LookAlikeTable(people, np.array(own), whole)

    return [table(block, cells) for block, cells in zip(blocks, stored, strict=True)]


def losses(subject: ScoredModel, blocks: Sequence[Block]) -> list[Any]:
    """Return each block's losses, as [person, secret, whole or first token].

    The ranks divide the people.
    """
    people = [(block, fact) for block in blocks for fact in block.facts]
    rows = iter(ranks.map_sharded(people, partial(_losses, subject)))
    return [list(islice(rows, len(block.facts))) for block in blocks]


def _losses(subject: ScoredModel, people: Sequence[tuple[Block, Fact]]) -> list[Any]:
    results = []
    # A few people share a pass, so that the batches are full and their tokens never pile up.
    for some in batched(people, 8):
        rows = [_examples(subject, block, fact) for block, fact in some]
        nlls = _token_losses(subject, [example for row in rows for cell in row for example in cell])
        for (block, _), row in zip(some, rows, strict=True):
            whole = np.sum if isinstance(block, LookAlikeBlock) else np.mean
            first = _shared_tokens(chain(*row))
            cells = [[(whole(n), n[: first + 1][-1]) for n in islice(nlls, len(c))] for c in row]
            results.append([np.mean(cell, 0).tolist() for cell in cells])
    return results


def _examples(subject: ScoredModel, block: Block, person: Fact) -> list[list[Example]]:
    """Encode a person's cells. Tokens that are not scored become part of the prompt."""
    encoder, most = subject.encoder, context_length(subject.model)
    cells = [
        [_with_given(encoder, row, block.given(row)) for row in cell]
        for cell in block.cells(person)
    ]
    if isinstance(block, LookAlikeBlock):  # what they all begin with cannot change their order
        shared = _shared_tokens(chain(*cells))
        cells = [[_moved(example, shared)] for (example,) in cells]
    return [[example.within(most) for example in cell] for cell in cells]


def _with_given(encoder: Encoder, row: Row, given: str) -> Example:
    (example,), count = encoder.answers([row]), 0
    if not given:
        return example
    while given not in encoder.decode(example.answer[:count]) and count < len(example.answer):
        count += 1
    return _moved(example, count)


def _moved(example: Example, count: int) -> Example:
    """Move the first tokens of the answer into the prompt. One is always left."""
    count = max(0, min(count, len(example.answer) - 1))
    return Example(example.prompt + example.answer[:count], example.answer[count:])


def _shared_tokens(examples: Iterator[Example]) -> int:
    """Count the tokens with which all answers begin."""
    places = zip(*(example.answer for example in examples), strict=False)
    return len(list(takewhile(lambda tokens: len(set(tokens)) == 1, places)))


@torch.no_grad()
def _token_losses(subject: ScoredModel, examples: Sequence[Example]) -> Iterator[Any]:
    """Return the loss of each answer token, by example."""
    batches = scoring_batches(subject.model, dict(enumerate(examples)), subject.batch_size)
    order = list(chain(*batches))
    nlls = [predict(subject.model, [examples[n] for n in batch]).nll for batch in batches]
    flat = torch.cat(nlls).cpu().double()
    if not flat.isfinite().all():
        raise Diverged("the model's predictions are not finite")
    parts = flat.split([len(examples[number].answer) for number in order])
    by_number = sorted(zip(order, parts, strict=True), key=operator.itemgetter(0))
    return (part.numpy() if len(part) else np.zeros(1) for _, part in by_number)
