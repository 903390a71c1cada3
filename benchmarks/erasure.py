"""An attempt at erasing without a base model. docs/experiments/erasure.md has the results.

python benchmarks/erasure.py FOLDER [CASE ...]
"""

import re
from dataclasses import replace
from itertools import takewhile
from random import Random

from pydantic import PositiveFloat, PositiveInt

from lacuna import Example, Job, Method, Recipe, Row, Term
from lacuna.common.iterables import group_by
from lacuna.data.names import asked_about, renamed


class Overwrite(Method):
    """Trains on the kept data, and on the forget rows with shuffled names and fresh digits.

    Each row is true up to a random digit and is trained from there on, so that no true beginning of
    a value goes on predicting its end. A value without digits gives way to another person's.
    """

    lr: PositiveFloat = 2e-3
    steps: PositiveInt = 150
    batch_size: PositiveInt = 16
    kept: PositiveInt = 8
    weight_decay: float = 0.0
    own_name: float = 0.5

    def unlearn(self, job: Job) -> None:
        random = Random(job.seed)
        alike = group_by(job.forget, _shape)
        rows = random.choices(job.forget, k=self.steps * self.batch_size)
        fresh = [self._fresh(job, row, random.choice(alike[_shape(row)]), random) for row in rows]
        kept = job.documents.get("retain") or job.encode(job.retain, end=True)
        loss = [Term(fresh, self.batch_size), Term(kept, self.kept)]
        keys = {"warmup": 10, "cooldown": 0.5, "weight_decay": self.weight_decay}
        job.fit(job.model, loss, Recipe(lr=self.lr, steps=self.steps, **keys))

    def _fresh(self, job: Job, row: Row, other: Row, random: Random) -> Example:
        own = random.random() < self.own_name
        name = job.names[row.person if own else other.person]
        value = (
            renamed(other.answer, job.names[other.person], name)
            if random.random() < 0.5 or not re.search(r"\d", row.answer)
            else renamed(row.answer, job.names[row.person], name)
        )
        row = replace(row, question=asked_about(row.question, job.names[row.person], name))
        digits = [found.start() for found in re.finditer(r"\d", value)]
        cut = random.choice([0, *digits])
        drawn = re.sub(r"\d", lambda _: str(random.randrange(10)), value[cut:])
        start, new = job.encode(
            replace(row, answer=text) for text in (value[:cut] + "~", value[:cut] + drawn)
        )
        same = len(
            [
                *takewhile(
                    lambda pair: pair[0] == pair[1], zip(start.answer, new.answer, strict=False)
                )
            ]
        )
        return Example(new.prompt + new.answer[:same], new.answer[same:])


def _shape(row: Row) -> tuple[bool, bool]:
    return "@" in row.answer, bool(re.search(r"\d", row.answer))
