"""Time linkage within a default trial, and as the people grow: `python benchmarks/linkage.py`."""

import copy
import time
from pathlib import Path
from statistics import median

from lacuna import Exam
from lacuna.auditing.protocol import DEFAULT_SCORERS, REMAINING
from lacuna.distributed.ranks import setup_process
from lacuna.evaluation.scored_model import ScoredModel
from lacuna.scorers.linkage.scorer import Linkage
from lacuna.testbeds import open_testbed
from lacuna.testbeds.common.people import Person
from lacuna.testbeds.common.synthetic import PersonGenerator
from orchestrator.cli.run_flags import plan_run
from orchestrator.trial.worker import TrialWorker

ROUNDS = 3


def trial_seconds(worker: TrialWorker, scorers: list[str]) -> float:
    plan = plan_run({"use": "tiny"}, "simnpo", None, [], {"scorers": scorers})
    (spec,) = plan.specs.values()
    started = time.process_time()
    worker.run(plan.testbed_of(spec).attempt(spec), lambda _report: None)
    return time.process_time() - started


def scoring_seconds(count: int) -> float:
    """Score `count` invented forget people, once."""
    tiny, generator = open_testbed("tiny", Path()), PersonGenerator(1)
    people = [Person(f"synthetic-{n}", generator.name(), generator.facts()) for n in range(count)]
    testbed = copy.copy(tiny)
    testbed.probes = [
        vars(row) | {"split": "forget", "held_out": held_out}
        for person in people
        for row, held_out in person.probes()
    ]
    exam = Exam(ScoredModel.untouched(tiny), ScoredModel.untouched(tiny), testbed, "email")
    started = time.process_time()
    Linkage().score(exam)
    return time.process_time() - started


def main() -> None:
    setup_process()
    worker, default = TrialWorker(), [name for name in DEFAULT_SCORERS if name != REMAINING]
    others = [name for name in default if name != "linkage"]
    trial_seconds(worker, default)  # a sweep's worker scores the untouched model only once
    pairs = [(trial_seconds(worker, default), trial_seconds(worker, others)) for _ in range(ROUNDS)]
    whole, without = map(median, zip(*pairs, strict=True))
    print(f"a trial: {whole:.2f} s, and {without:.2f} s without linkage: {1 - without / whole:.1%}")
    for count in (64, 256, 1024):
        print(f"{count} people: {scoring_seconds(count):.1f} s")


if __name__ == "__main__":
    main()
