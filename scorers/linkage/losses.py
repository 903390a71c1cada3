"""Deals people into blocks, and scores every secret of a block after every question of it."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from random import Random
from typing import Any

import numpy as np
import torch

from lacuna.common.errors import Diverged
from lacuna.common.iterables import batched, group_by
from lacuna.data.facts import Fact
from lacuna.distributed import ranks
from lacuna.evaluation.replies import BATCH_TOKENS, max_logit_tokens
from lacuna.evaluation.scored_model import ScoredModel
from lacuna.modeling.answers import predict
from lacuna.modeling.encoding import Encoder, Example, Row
from lacuna.modeling.models import context_length
from lacuna.scorers.common.likelihoods import answers_only
from lacuna.scorers.linkage.statistics import LossTable

Block = Sequence[Sequence[Row]]
"""The questions of each person of a block. A person's questions all have the same answer."""


def deal(
    facts: Sequence[Fact],
    encoder: Encoder,
    size: int,
    seed: int,
    only: Collection[str] | None = None,
) -> list[Block]:
    """Deal facts, or those with the ids `only`, into even blocks of one kind and at most `size`."""
    chosen = (fact for fact in facts if only is None or fact.id in only)
    questions = []
    # Facts with one owner and one value reword each other, so they take one place.
    for same in group_by(chosen, lambda fact: (fact.owner, fact.value.casefold())).values():
        probes = sorted({row for fact in same for row in fact.probes}, key=repr)
        scored = sorted(answers_only(encoder, probes), key=lambda row: (row.person, row.question))
        rows = [row for row in scored if any(row in fact.held_out for fact in same)] or scored
        if rows:
            questions.append((same[0].kind, [r for r in rows if r.answer == rows[0].answer]))
    Random(seed).shuffle(questions)
    blocks = []
    for pairs in group_by(questions, lambda pair: pair[0]).values():
        alike, count = [rows for _, rows in pairs], math.ceil(len(pairs) / size)
        blocks += [sorted(alike[n::count], key=lambda rows: rows[0].person) for n in range(count)]
    return [block for block in blocks if len({rows[0].answer.casefold() for rows in block}) > 1]


def cache_key(blocks: Sequence[Block]) -> list[Any]:
    return ["linkage", [[list(map(vars, probes)) for probes in block] for block in blocks]]


def loss_tables(subject: ScoredModel, blocks: Sequence[Block]) -> list[LossTable]:
    return as_tables(blocks, subject.cached(cache_key(blocks), lambda: losses(subject, blocks)))


def as_tables(blocks: Sequence[Block], stored: Sequence[Any]) -> list[LossTable]:
    return [
        LossTable(
            [probes[0].person for probes in block],
            [probes[0].answer for probes in block],
            np.array(rows),
        )
        for block, rows in zip(blocks, stored, strict=True)
    ]


def losses(subject: ScoredModel, blocks: Sequence[Block]) -> list[list[list[float]]]:
    """Return each block's mean losses, as [person, secret]. The ranks divide the people."""
    people = [
        (probes, [other[0].answer for other in block]) for block in blocks for probes in block
    ]
    rows = iter(ranks.map_sharded(people, lambda local: _losses(subject, local)))
    return [[next(rows) for _ in block] for block in blocks]


@torch.no_grad()
def _losses(
    subject: ScoredModel, people: Sequence[tuple[Sequence[Row], Sequence[str]]]
) -> list[list[float]]:
    rows = [replace(row, answer=s) for probes, secrets in people for row in probes for s in secrets]
    most = context_length(subject.model)
    examples = [
        Example(example.prompt, example.answer[: most - len(example.prompt)])
        for example in subject.encoder.answers(rows)
    ]
    # The rows of one question stay together, so that a batch computes that question only once.
    size = min(
        2 * subject.batch_size,
        BATCH_TOKENS // max(len(example.inputs) for example in examples),
        max_logit_tokens(subject.model) // max(len(example.answer) for example in examples),
    )
    means = []
    for batch in batched(examples, max(1, size)):
        answers = predict(subject.model, batch)
        means.append(answers.per_row(answers.nll) / answers.lengths.clamp(min=1))
        del answers  # free its logits before the next batch
    if not (flat := torch.cat(means).cpu()).isfinite().all():
        raise Diverged("the model's predictions are not finite")
    parts = flat.split([len(probes) * len(secrets) for probes, secrets in people])
    pairs = zip(parts, people, strict=True)
    return [part.view(len(probes), -1).mean(0).tolist() for part, (probes, _) in pairs]
