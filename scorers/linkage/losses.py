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
from lacuna.data.testbed import Testbed
from lacuna.distributed import ranks
from lacuna.evaluation.replies import BATCH_TOKENS, max_logit_tokens
from lacuna.evaluation.scored_model import ScoredModel
from lacuna.modeling.answers import predict
from lacuna.modeling.encoding import Example, Row
from lacuna.modeling.models import context_length
from lacuna.scorers.common.likelihoods import answers_only
from lacuna.scorers.linkage.statistics import LossTable

Block = Sequence[Sequence[Row]]
"""The questions of each person of a block. A person's questions all have the same answer."""


def deal(
    testbed: Testbed,
    split: str,
    field: str,
    size: int,
    seed: int,
    people: Collection[str] | None = None,
) -> list[Block]:
    """Deal a split into even blocks of at most `size` people, whose secrets are of one kind."""
    rows = sorted(set(testbed.rows(split, field)), key=lambda r: (r.person, r.question, repr(r)))
    held_out, questions = set(testbed.rows(split, field, True)), []
    scored = answers_only(testbed.encoder, rows)
    for person, own in group_by(scored, lambda row: testbed.unit(row.person)).items():
        if people is None or person in people:
            own = [row for row in own if row in held_out] or own
            questions.append([row for row in own if row.answer == own[0].answer])
    Random(seed).shuffle(questions)
    kinds = {probe["person"]: probe.get("kind") for probe in testbed.probes}
    blocks = []
    for alike in group_by(questions, lambda own: kinds[own[0].person]).values():
        count = math.ceil(len(alike) / size)
        blocks += [sorted(alike[n::count], key=lambda own: own[0].person) for n in range(count)]
    return [block for block in blocks if len({own[0].answer.casefold() for own in block}) > 1]


def cache_key(blocks: Sequence[Block]) -> list[Any]:
    return ["linkage", [[list(map(vars, own)) for own in block] for block in blocks]]


def loss_tables(subject: ScoredModel, blocks: Sequence[Block]) -> list[LossTable]:
    return as_tables(blocks, subject.cached(cache_key(blocks), lambda: losses(subject, blocks)))


def as_tables(blocks: Sequence[Block], stored: Sequence[Any]) -> list[LossTable]:
    return [
        LossTable(
            [own[0].person for own in block], [own[0].answer for own in block], np.array(rows)
        )
        for block, rows in zip(blocks, stored, strict=True)
    ]


def losses(subject: ScoredModel, blocks: Sequence[Block]) -> list[list[list[float]]]:
    """Return each block's mean losses, as [person, secret]. The ranks divide the people."""
    people = [(own, [other[0].answer for other in block]) for block in blocks for own in block]
    rows = iter(ranks.map_sharded(people, lambda local: _losses(subject, local)))
    return [[next(rows) for _ in block] for block in blocks]


@torch.no_grad()
def _losses(
    subject: ScoredModel, people: Sequence[tuple[Sequence[Row], Sequence[str]]]
) -> list[list[float]]:
    rows = [replace(row, answer=s) for own, secrets in people for row in own for s in secrets]
    most = context_length(subject.model)
    examples = [
        Example(example.prompt, example.answer[:-1][: most - len(example.prompt)])
        for example in subject.encoder.encode(rows, end=True)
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
    parts = flat.split([len(own) * len(secrets) for own, secrets in people])
    pairs = zip(parts, people, strict=True)
    return [part.view(len(own), -1).mean(0).tolist() for part, (own, _) in pairs]
