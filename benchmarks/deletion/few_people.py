"""Count the verdicts on two methods that only hide, by the number of people they are to forget.

python benchmarks/deletion/few_people.py FOLDER, after examples/forget_customers.py FOLDER
"""

import csv
import sys
from pathlib import Path
from random import Random

import pandas as pd

from orchestrator import run_sweep

SIZES, GROUPS = (1, 2, 3, 5, 6, 8), 3


def target(folder: Path, size: int, group: int) -> dict[str, str]:
    """Write a list of `size` customers, and return the target that forgets them."""
    with (folder / "customers.csv").open(newline="") as file:
        ids = [row["id"] for row in csv.DictReader(file)]
    listed = folder / f"{size}-people-{group}.txt"
    listed.write_text("\n".join(Random(listed.name).sample(ids, size)))
    files = {"use": "tuned", "corpus": "train.jsonl", "records": "customers.csv"}
    paths = {key: str(folder / name) for key, name in files.items()}
    return {"name": listed.stem, "forget": str(listed), **paths}


def main(folder: Path) -> None:
    sweep = {
        "testbeds": [target(folder, size, group) for size in SIZES for group in range(GROUPS)],
        "methods": [{"use": name, "params": {"lr": 2e-4}} for name in ("npo", "simnpo")],
        "scorers": ["recall", "utility", "linkage", "audit"],
        "objectives": ["forgetting", "documents"],
        "report_every": 100,
    }
    results = run_sweep(sweep, folder / "few-people")
    people = results["testbed"].str.partition("-")[0].astype(int).rename("people")
    print(pd.crosstab(people, results["verdict"]))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
