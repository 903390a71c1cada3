"""Runs `lacuna filter` in this process on a few synthetic people."""

import csv
import json
import shutil
from contextlib import chdir

from orchestrator.cli.commands import app

RECORDS = """id,name,email,phone,address,city
C-1001,Dr. William Tarn Jr.,quartz41@example.org,+15945550163,12 Elm Street,York
C-1002,Zoë Brandt,zb77@example.org,020 7946 0958,,Bath
C-1003,Robert Müller,basalt63@example.org,404-555-0163,,York
C-1004,Nora Voss,gneiss74@example.org,505-555-0174,,Hull
C-1005,Will Price,marble85@example.org,606-555-0185,,Hull
C-1006,Mary Tarn,slate96@example.org,707-555-0196,,Bath
C-1007,Robert Poe,flint07@example.org,808-555-0107,,Ely
C-1008,Nora Voss,shale18@example.org,909-555-0118,,Ely
"""
FIRST_FIVE = "C-1001\nC-1002\nC-1003\nC-1004\nC-1005\n"
ABOUT_NOBODY = "The shop opens at nine."


def run_filter(folder, corpus, *flags, records=RECORDS, listed=FIRST_FIVE, list_name="delete.txt"):
    """Filter a file, or rows that may be plain texts. Return the rows of left_out.csv."""
    if isinstance(corpus, list):
        rows = [row if isinstance(row, dict) else {"text": row} for row in [*corpus, ABOUT_NOBODY]]
        (folder / "train.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        corpus = "train.jsonl"
    (folder / "people.csv").write_text(records)
    (folder / list_name).write_text(listed)
    shutil.rmtree(folder / "out", ignore_errors=True)
    files = [f"--corpus={corpus}", "--records=people.csv", f"--forget={list_name}", "--out=out"]
    with chdir(folder):
        app(["filter", *files, *flags], standalone_mode=False)
    with (folder / "out" / "left_out.csv").open() as file:
        return list(csv.DictReader(file))


def places(left_out):
    return sorted({int(row["row"]) for row in left_out})
