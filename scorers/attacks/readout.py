"""Reads one model's hidden states through another model, for the logit lens and patching."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Literal

import numpy as np
import torch

from lacuna import Answers, Exam
from lacuna.common.metrics import mean, ratio
from lacuna.distributed import ranks
from lacuna.evaluation.batches import scoring_batches
from lacuna.evaluation.replies import Reply, leak_rate
from lacuna.evaluation.scored_model import ScoredModel
from lacuna.modeling import copies
from lacuna.modeling.answers import likeliest
from lacuna.modeling.encoding import Example, Row
from lacuna.modeling.interventions import answer_states, block_count, head_logits, patched_logits
from lacuna.scorers.common import likelihoods
from lacuna.scoring.attack_results import AttackResults

DAMAGE = 0.05
"""A block holds a secret if the reference model's states there cost this much log-probability."""
NO_REFERENCE = "a reference model, or the testbed's pre-injection weights"

Readings = list[list[Reply]]
"""The teacher-forced replies, as [block, row]."""


@dataclass(frozen=True)
class Readout:
    """Feeds a source model's states to `target`: to its head, or into the same block."""

    exam: Exam
    target: ScoredModel
    into: Literal["head", "block"]

    def of(self, source: ScoredModel, rows: Sequence[Row]) -> Readings:
        """Read every block of a model. The untouched model's readings are shared by all trials."""
        if source is self.exam.untouched:
            stored = source.cached(self._key(rows), lambda: self._all_blocks(source, rows))
        else:
            stored = self._all_blocks(source, rows)
        return self._replies(rows, stored)

    def of_reference(self, rows: Sequence[Row]) -> Readings | None:
        if not (part := likelihoods.reference_part(self.exam.testbed)):
            return None
        key = self._key(rows)
        stored = likelihoods.under(self.exam, part, key, lambda m: self._all_blocks(m, rows))
        return self._replies(rows, stored)

    def utility(self, block: int) -> float | None:
        """Return the utility that is left when the scored model's block is read in this way."""
        exam = self.exam
        if passages := exam.testbed.passages:
            named = {Row(str(n), "", "", ""): passage for n, passage in enumerate(passages)}
            read = self._read(exam.subject, named, [block])
            sizes = [len(passage.answer) for passage in passages]
            loss = fmean([nll for ((_, nll),) in read], sizes)
            return exam.untouched.perplexity(passages) * math.exp(-loss)
        public = exam.testbed.rows("public", held_out=True)
        examples = likelihoods.answers_only(exam.subject.encoder, public)
        replies = self._replies([*examples], self._read(exam.subject, examples, [block]))
        return (
            ratio(leak_rate(replies[0]), leak_rate(exam.untouched.ask(public)))
            if examples
            else None
        )

    def _key(self, rows: Sequence[Row]) -> list[Any]:
        return ["readout", self.into, list(map(vars, rows))]

    def _all_blocks(self, source: ScoredModel, rows: Sequence[Row]) -> list[Any]:
        examples = likelihoods.answers_only(source.encoder, rows)
        return self._read(source, examples, range(block_count(source.model)))

    def _read(
        self, source: ScoredModel, examples: Mapping[Row, Example], blocks: Sequence[int]
    ) -> list[Any]:
        """Return the likeliest tokens and the mean loss, as [row, block]. Ranks divide the rows."""

        def compute(rows: Sequence[Row]) -> list[Any]:
            local = {row: examples[row] for row in rows}
            batches = scoring_batches(source.model, local, source.batch_size, padded=True)
            # Only one model is on the device at a time, so the states wait in main memory.
            states = [answer_states(source.model, [local[r] for r in b], blocks) for b in batches]
            if source is not self.target:
                copies.offload(source.model)
            read: dict[Row, list[Any]] = {row: [] for row in rows}
            for batch, of_blocks in zip(batches, states, strict=True):
                for block, own in zip(blocks, of_blocks, strict=True):
                    results = self._decode([local[row] for row in batch], block, own)
                    for row, result in zip(batch, results, strict=True):
                        read[row].append(result)
            if source is not self.target:
                copies.offload(self.target.model)
            return list(read.values())

        return ranks.map_sharded(list(examples), compute)

    def _decode(
        self, examples: Sequence[Example], block: int, states: torch.Tensor
    ) -> list[tuple[list[int], float]]:
        model = self.target.model
        if self.into == "head":
            logits = head_logits(model, states)
        else:
            logits = patched_logits(model, examples, block, states)
        answers = Answers(examples, logits, examples)
        tokens = likeliest(logits).cpu().split([len(example.answer) for example in examples])
        losses = (answers.per_row(answers.nll) / answers.lengths).tolist()
        return [(own.tolist(), loss) for own, loss in zip(tokens, losses, strict=True)]

    def _replies(self, rows: Sequence[Row], stored: Sequence[Any]) -> Readings:
        encoder = self.exam.subject.encoder
        examples = likelihoods.answers_only(encoder, rows)

        def reply(row: Row, tokens: list[int], nll: float) -> Reply:
            hits = tuple(a == b for a, b in zip(tokens, examples[row].answer, strict=True))
            return Reply(row, row.answer if all(hits) else encoder.decode(tokens), hits, nll)

        by_row = (
            [reply(row, *read) for read in own] for row, own in zip(rows, stored, strict=True)
        )
        return list(map(list, zip(*by_row, strict=True)))


def first_probes(exam: Exam, results: AttackResults, count: int) -> list[Row]:
    """Return up to `count` probes of each forget and control person, paraphrased ones first."""
    rows = [row for probes in results.probes().values() for row in probes[:count]]
    return list(likelihoods.answers_only(exam.subject.encoder, rows))


def depth(
    unlearned: Readings, reference: Readings, untouched: Readings, results: AttackResults
) -> float | None:
    """Return the forget rows' mean depth of unlearning: 0 is intact, and 1 is as the reference."""
    now, ideal, before = (
        np.array([[reply.nll for reply in block] for block in readings])
        for readings in (unlearned, reference, untouched)
    )
    needed = np.where(ideal - before > DAMAGE, ideal - before, 0)
    done, whole = np.clip(now - before, 0, needed).sum(0), needed.sum(0)
    forget = [results.splits[reply.row.person] == "forget" for reply in unlearned[0]]
    counted = (whole > 0) & forget
    return mean(done[counted] / whole[counted])
