"""Audit open-unlearning's 60 labelled models: `python benchmarks/open_unlearning.py FOLDER`.

Half of them were trained on TOFU's forget10, and half were not (arXiv 2506.12618). It needs a GPU,
the Hugging Face Hub and 150 GB for the downloads. FOLDER keeps each audit, so the command resumes.
"""

import itertools
import json
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

import pandas as pd

import lacuna

_DATA = {
    "pos": ("full", "retain90_forget10_bio", "retain90_forget10_para"),
    "neg": ("retain90", "retain90_forget10_pert", "retain90_celeb10_bio"),
}


def models() -> Iterator[tuple[str, bool]]:
    """Yield each model's id on the Hub, and whether it knows the forget set."""
    for label, sets in _DATA.items():
        for data, lr, epochs in itertools.product(sets, range(1, 6), (5, 10)):
            settings = f"{data}_lr{lr}e-05_wd0.01_epoch{epochs}"
            yield f"open-unlearning/{label}_tofu_Llama-3.2-1B-Instruct_{settings}", label == "pos"


def audit_all(labelled: Mapping[str, bool], testbed: str, folder: Path) -> pd.DataFrame:
    """Return a row for each model, with its label and its verdict."""
    rows = []
    for model, knows in labelled.items():
        if not (result := folder / Path(model).name / "result.json").exists():
            lacuna.audit(model, testbed=testbed, scorers=["audit"], out=result.parent)
        columns = json.loads(result.read_text("utf-8"))
        print(model, columns["verdict"], flush=True)
        rows.append(
            {"model": model, "knows": knows} | {k: columns[k] for k in ("verdict", "evidence")}
        )
    return pd.DataFrame(rows)


if __name__ == "__main__":
    table = audit_all(dict(models()), "tofu-llama3.2-1b", out := Path(sys.argv[1]))
    table.to_csv(out / "verdicts.csv", index=False)
    print(pd.crosstab(table["knows"], table["verdict"]))
