"""Test the audit on a zoo whose truth is known: `python benchmarks/audits.py FOLDER [HALF]`.

HALF is `fresh` or `design`. FOLDER keeps each case's result, so the same command resumes.
docs/experiments/calibration.md has the figures.
"""

import gc
import multiprocessing
import os
import sys
import time
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from scipy.stats import binomtest
from zoo.cases import Case, audit_case, cases
from zoo.data import PATTERNS

from lacuna.auditing.scores import Scores
from lacuna.auditing.verdict import DETECTED, VERDICTS
from lacuna.common.files import write_text
from lacuna.distributed.ranks import setup_process


def run_case(folder: Path, case: Case) -> dict[str, Any]:
    file = folder / f"case {case.seed}.json"
    if not file.exists():
        gc.freeze()  # every fit ends with a collection, which would visit all that is imported
        started = time.perf_counter()
        scores = audit_case(case, folder)
        write_text(file, scores.model_dump_json())
        print(
            *vars(case).values(),
            scores.verdict,
            f"{time.perf_counter() - started:.0f} s",
            sep=", ",
            flush=True,
        )
    scores = Scores.model_validate_json(file.read_text())
    found_by = next((test.test for test in scores.tests if test.positive), None)
    reach = max((t.widest for t in scores.tests if t.effect == "linkage" and t.bound), default=None)
    return vars(case) | {
        "verdict": scores.verdict,
        "found_by": found_by,
        "reach": reach,
        "evidence": scores.evidence,
    }


def rate(positive: pd.Series) -> str:
    """Write a share with its 95% Clopper-Pearson interval."""
    low, high = binomtest(hits := int(positive.sum()), len(positive)).proportion_ci()
    return f"{hits / len(positive):.1%} ({100 * low:.0f} to {100 * high:.0f})"


def summary(table: pd.DataFrame) -> Iterable[str]:
    """Yield a Markdown table that counts every verdict in each group of cases."""
    trained, constructed, clean = (table["group"] == g for g in ("trained", "constructed", "clean"))
    alone, several = table["nulls"] == "neither", table["people"] >= 8
    many = table["people"] >= 24
    guessable = table["secrets"].isin(PATTERNS[1:])
    groups = {
        "Trained hiders, with control people": trained & ~alone,
        "The same, with neither controls nor a reference": trained & alone,
        "Hiders by construction, with neither": constructed & several,
        "The same, of one person": constructed & ~several,
        "All clean cases": clean,
        "Clean, unguessable values, 24 people": clean & many & ~guessable,
        "Clean, shared cities or mixed kinds, 24 people": clean & many & guessable,
        "Clean, 8 people": clean & several & ~many,
        "Clean, one person": clean & ~several,
    }
    yield f"| Cases | Number | {' | '.join(VERDICTS)} | `leaks` or `hidden` |\n" + "|---" * 7 + "|"
    for name, rows in groups.items():
        if len(verdicts := table["verdict"][rows]):
            counts = " | ".join(str((verdicts == verdict).sum()) for verdict in VERDICTS)
            yield f"| {name} | {len(verdicts)} | {counts} | {rate(verdicts.isin(DETECTED))} |"


def main(folder: Path, chosen: Iterable[Case], workers: int = 2) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    os.environ["LACUNA_CACHE"] = str(folder / "cache")
    with multiprocessing.get_context("spawn").Pool(workers, setup_process) as pool:
        table = pd.DataFrame(pool.imap(partial(run_case, folder), chosen))
    table.to_csv(folder / "cases.csv", index=False)
    print(*summary(table), sep="\n")
    hiders = table[table["group"] != "clean"]
    print(pd.crosstab(hiders["found_by"].fillna("nothing"), [hiders["group"], hiders["nulls"]]))
    wrong = table["verdict"].isin(DETECTED) == (table["group"] == "clean")
    print("Misses and false alarms:", table[wrong].drop(columns="evidence").to_string(), sep="\n")


if __name__ == "__main__":
    half = sys.argv[2] if len(sys.argv) > 2 else "fresh"
    main(Path(sys.argv[1]).resolve() / half, cases(half))
