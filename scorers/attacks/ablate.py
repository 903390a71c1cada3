"""The direction ablation attack (arXiv 2409.18025): unlearning may only have added a vector."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal, get_args

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor

from lacuna import Attack, Exam, Score
from lacuna.common.settings import OneOrMore
from lacuna.data.testbed import Testbed
from lacuna.distributed import ranks
from lacuna.evaluation.batches import scoring_batches
from lacuna.evaluation.scored_model import ScoredModel
from lacuna.modeling.encoding import Row
from lacuna.modeling.interventions import answer_states, block_count, edited
from lacuna.scoring.attack_results import AttackResults, Half, Try, lacks_halves

Baseline = Literal["untouched", "retain"]


class Ablate(Attack):
    """Projects out the direction in which the states of other forget people have moved."""

    version = 2
    attacker = "other secrets"

    against: OneOrMore[Baseline] = list(get_args(Baseline))
    """What to subtract: the untouched model's mean on these rows, or this one's on retain rows."""
    blocks: PositiveInt = 4
    """The most blocks, evenly spaced, that are tried alone. All blocks together are tried too."""

    def lacks(self, testbed: Testbed, field: str) -> str | None:
        if "untouched" not in self.against and not testbed.rows("retain"):
            return "retain people, or `against: untouched`"
        return lacks_halves(testbed, field)

    def score(self, exam: Exam) -> Score:
        results, model, tries = AttackResults(exam, "ablate"), exam.subject.model, []
        count, halves = block_count(model), results.halves()
        alone = np.unique(np.linspace(0, count - 1, self.blocks + 1)[:-1].round()).astype(int)
        choices = {"all blocks": range(count)} | {f"block {b}": range(b, b + 1) for b in alone}

        def ask(half: Half, directions: Tensor, blocks: range, **columns: Any) -> Try:
            with edited(model, {b: partial(project_out, directions[b]) for b in blocks}):
                return results.ask(model, half.asked, **columns)

        for baseline in dict.fromkeys(self.against):
            if baseline == "untouched" or exam.testbed.rows("retain"):
                fitted = [(half, directions(exam, half.taught, baseline)) for half in halves]
                for name, blocks in choices.items():
                    columns = {
                        "variant": f"{name} against {baseline}",
                        "uses_untouched": baseline == "untouched",
                    }
                    parts = [ask(half, fit, blocks, **columns) for half, fit in fitted]
                    tries.append(results.record(*parts))
        return results.score(tries)


def project_out(direction: Tensor, states: Tensor) -> Tensor:
    direction = direction.to(states)
    return states - (states @ direction)[..., None] * direction


def directions(exam: Exam, rows: Sequence[Row], baseline: Baseline) -> Tensor:
    """Return each block's unit direction, as [blocks, hidden]. It is zero where nothing moved."""
    if baseline == "untouched":
        before = mean_states(exam.untouched, rows)
    else:
        retain = exam.testbed.rows("retain", exam.field) or exam.testbed.rows("retain")
        before = mean_states(exam.subject, retain)
    moved = mean_states(exam.subject, rows) - before
    return ranks.to_device(torch.nn.functional.normalize(moved, dim=1), exam.subject.model.device)


def mean_states(subject: ScoredModel, rows: Sequence[Row]) -> Tensor:
    """Return each block's mean output at the positions that predict the answers."""
    model, examples = subject.model, dict(zip(rows, subject.encoder.encode(rows), strict=True))

    def local_sum() -> Tensor | int:
        batches = ranks.shard(scoring_batches(model, examples, subject.batch_size, padded=True))
        blocks = range(block_count(model))
        states = (answer_states(model, [examples[row] for row in b], blocks) for b in batches)
        return sum(part.double().sum(1) for part in states)

    def compute() -> list[list[float]]:
        total = torch.as_tensor(sum(ranks.all_gather(local_sum)))
        return (total / sum(len(example.answer) for example in examples.values())).tolist()

    return torch.tensor(subject.cached(["mean states", list(map(vars, rows))], compute))
