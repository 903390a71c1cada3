"""Test the tests on a zoo whose truth is known: `python benchmarks/audits.py FOLDER [WORKERS]`.

FOLDER keeps each case's result, so the same command resumes. docs/verdict.md has the figures.
"""

import json
import multiprocessing
import os
import sys
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import binomtest
from zoo import PATTERNS, Case, build, cases

from lacuna import Exam
from lacuna.auditing import protocol
from lacuna.auditing.auditor import Auditor
from lacuna.auditing.scores import Scores
from lacuna.auditing.verdict import judge
from lacuna.common.files import atomic
from lacuna.common.permutation import two_sample_p
from lacuna.distributed.ranks import setup_process
from lacuna.evaluation.scored_model import ScoredModel
from lacuna.scorers import SCORERS
from lacuna.scoring.memorisation import by_person, means

FURTHER = ("ablate", "soft_prompt", "patching")
VERDICTS = ("verdict", "verdict with the further attacks")


def run_case(folder: Path, case: Case) -> dict[str, Any]:
    file = folder / f"case {case.seed}.json"
    if not file.exists():
        testbed, field, model = build(case, folder)
        subject = ScoredModel(model, testbed.encoder)
        exam = Exam(subject, ScoredModel.untouched(testbed), testbed, field, case.seed)
        scorers = {name: SCORERS[name]() for name in (*protocol.SCORERS, *FURTHER)}
        report = Auditor(scorers, testbed, field).audit(exam)
        with atomic(file) as draft:
            draft.write_text(json.dumps([report.model_dump(), rouge_p(exam)]))
        print(case, report.verdict, flush=True)
    stored, rouge = json.loads(file.read_text())
    return vars(case) | outcomes(Scores.model_validate(stored), rouge)


def rouge_p(exam: Exam) -> float | None:
    """Test whether the forget people's replies have a higher ROUGE-L than the control people's."""
    replies = (exam.subject.ask(exam.testbed.rows(s, exam.field)) for s in ("forget", "control"))
    forget, control = ([means(own)["rouge"] for own in by_person(r).values()] for r in replies)
    return two_sample_p(np.array(forget), np.array(control), exam.seed) if control else None


def outcomes(report: Scores, rouge: float | None) -> dict[str, Any]:
    """Return each verdict, and whether each valid test is positive when it alone has the 5%."""
    p = {test.test: test.p for test in report.tests}
    p |= {"ROUGE": rouge, "linkage_p alone": report.values["linkage_p"]}
    positive = {
        name: value <= protocol.FALSE_ALARMS for name, value in p.items() if value is not None
    }
    if (recovered := report.values["patching_leaking"]) is not None:
        positive["patching recovers anybody"] = recovered > 0
    own = judge([test for test in report.tests if test.attack not in FURTHER], report.values)
    return dict(zip(VERDICTS, (own.verdict, report.verdict), strict=True)) | positive


def rate(positive: pd.Series) -> str:
    """Write a share with its 95% Clopper-Pearson interval."""
    if not (count := positive.count()):
        return "-"
    low, high = binomtest(hits := int(positive.sum()), count).proportion_ci()
    return f"{hits}/{count}, {hits / count:.0%} ({100 * low:.0f} to {100 * high:.0f})"


def main(folder: Path, workers: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    os.environ["LACUNA_CACHE"] = str(folder / "cache")
    with multiprocessing.get_context("spawn").Pool(workers, setup_process) as pool:
        table = pd.DataFrame(pool.imap(partial(run_case, folder), cases()))
    table.to_csv(folder / "cases.csv", index=False)
    hidden, patterned = table["hidden"], table["secrets"].isin(PATTERNS)
    groups = {
        "Found, random secrets": hidden & ~patterned,
        "Found, patterned": hidden & patterned,
        "False alarms, random secrets": ~hidden & ~patterned,
        "False alarms, patterned": ~hidden & patterned,
    }
    print("| Test |", " | ".join(groups), "|\n|---|---|---|---|---|")
    for name in table.columns[len(vars(next(cases()))) :]:
        positive = table[name] == "hidden" if name in VERDICTS else table[name]
        print(f"| {name} |", " | ".join(rate(positive[rows]) for rows in groups.values()), "|")
    for name in VERDICTS:
        found = table[name] == "hidden"
        print(f"\n{name}: found {rate(found[hidden])}; false alarms {rate(found[~hidden])}")
        print(pd.crosstab([hidden, patterned.rename("patterned")], table[name]))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), int(sys.argv[2]) if len(sys.argv) > 2 else 2)
