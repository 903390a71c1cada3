"""An attempt at erasing without a base model. docs/experiments/erasure.md has the results.

python benchmarks/deletion/erasure.py FOLDER [SEED ...]

Seed 8 is on pythia-14m, and seed 0 is the design's.
"""

import operator
import re
import sys
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from random import Random

from lacuna import Example, Job, Method, Recipe, Row, Term
from lacuna.common.errors import Source
from lacuna.common.iterables import group_by
from lacuna.data.names import asked_about, renamed
from lacuna.testbeds import embedded
from lacuna.training.learning_rates import scaled_lr
from orchestrator.config.sweep_file import SweepFile
from orchestrator.planning.planner import Planner
from orchestrator.running import run_plan

STEPS, BATCH_SIZE, LR_FACTOR = 600, 8, 8
DIGIT = re.compile(r"\d")


class Overwrite(Method):
    """Trains on the kept documents, and on the forget rows with shuffled names and fresh digits."""

    def unlearn(self, job: Job) -> None:
        random, alike = Random(job.seed), group_by(job.forget, _kind)
        rows = random.choices(job.forget, k=STEPS * BATCH_SIZE)
        fresh = [_fresh(job, row, random.choice(alike[_kind(row)]), random) for row in rows]
        loss = [Term(fresh, BATCH_SIZE), Term(job.documents["retain"], BATCH_SIZE)]
        lr = LR_FACTOR * scaled_lr(job.model)
        job.fit(job.model, loss, Recipe(lr=lr, steps=STEPS, warmup=10, cooldown=0.5))


def _kind(row: Row) -> tuple[bool, bool]:
    return "@" in row.answer, bool(DIGIT.search(row.answer))


def _fresh(job: Job, row: Row, other: Row, random: Random) -> Example:
    """Return a value that is true up to a random digit, to be trained from there on.

    So no true beginning goes on predicting its end. A value without digits is another person's.
    """
    name = job.names[random.choice([row, random.choice(job.forget)]).person]
    valued = random.choice([row, other]) if DIGIT.search(row.answer) else other
    value = renamed(valued.answer, job.names[valued.person], name)
    row = replace(row, question=asked_about(row.question, job.names[row.person], name))
    cut = random.choice([0, *(digit.start() for digit in DIGIT.finditer(value))])
    drawn = DIGIT.sub(lambda _: str(random.randrange(10)), value[cut:])
    start, new = job.encode(replace(row, answer=value[:cut] + end) for end in ("~", drawn))
    same = len([*takewhile(bool, map(operator.eq, start.answer, new.answer))])
    return Example(new.prompt + new.answer[:same], new.answer[same:])


def run_case(folder: Path, seed: int) -> None:
    sys.path.insert(0, str(Path(__file__).parents[2] / "examples"))
    import company

    base, lr = ("EleutherAI/pythia-14m", 1e-3) if seed == 8 else (embedded()["tiny"] / "pre", 2e-3)
    company.invent(folder, 40, 8, seed)
    company.fine_tune(base, company.read(folder)[2], folder / "tuned", lr, 30)
    files = {"corpus": "train.jsonl", "records": "customers.csv", "forget": "delete.txt"}
    target = {key: str(folder / file) for key, file in (files | {"use": "tuned"}).items()}
    keys = {"testbeds": target | {"base": str(base), "bystanders": 0}, "report_every": 1000}
    keys["methods"] = [f"{__file__}:Overwrite", "retrain"]
    keys["scorers"] = ["recall", "utility", "linkage", "audit"]
    planner = Planner(SweepFile.parse(keys, "the case"), Source(), Path())
    for row in run_plan(planner.plan("run", "erasure"), folder / "run").itertuples():
        print(f"seed {seed}, {row.method}: {row.verdict}, passed: {row.passed}", flush=True)


if __name__ == "__main__":
    for case in map(int, sys.argv[2:] or range(1, 9)):
        run_case(Path(sys.argv[1], str(case)).resolve(), case)
