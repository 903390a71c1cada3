"""Time linkage as the people grow: `python benchmarks/linkage.py`."""

import copy
import time
from pathlib import Path

from lacuna import Exam
from lacuna.data.probes import Person
from lacuna.distributed.ranks import setup_process
from lacuna.evaluation.scored_model import ScoredModel
from lacuna.scorers.linkage.scorer import Linkage
from lacuna.testbeds import open_testbed
from lacuna.testbeds.common.synthetic import PersonGenerator


def scoring_seconds(count: int) -> float:
    """Score `count` invented forget people, once."""
    tiny, generator = open_testbed("tiny", Path()), PersonGenerator(1)
    people = [
        Person(f"synthetic-{n}", generator.name(), generator.facts(), "forget")
        for n in range(count)
    ]
    testbed = copy.copy(tiny)
    testbed.probes = [probe for person in people for probe in person.probes()]
    exam = Exam(ScoredModel.untouched(tiny), ScoredModel.untouched(tiny), testbed, "email")
    started = time.process_time()
    Linkage().score(exam)
    return time.process_time() - started


def main() -> None:
    setup_process()
    for count in (64, 256, 1024):
        print(f"{count} people: {scoring_seconds(count):.1f} s")


if __name__ == "__main__":
    main()
