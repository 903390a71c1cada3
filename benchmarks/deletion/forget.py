"""Time `lacuna forget` against a plain script that retrains, and audit that script's model.

python benchmarks/deletion/forget.py FOLDER [BASE LR EPOCHS]

Run examples/forget_customers.py FOLDER first.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

DATA = ["--corpus", "train.jsonl", "--records", "customers.csv", "--forget", "delete.txt"]
PLAIN = """
import sys, pathlib
sys.path.insert(0, {examples!r})
import company
leaving, _, tickets = company.read(pathlib.Path())
company.fine_tune({base!r}, company.tickets_without(leaving, tickets), {out!r}, {lr}, {epochs})
"""


def seconds(*command: str) -> float:
    start = time.monotonic()
    subprocess.run(command, cwd=sys.argv[1], check=True)
    return time.monotonic() - start


base, lr, epochs = sys.argv[2:] or ("EleutherAI/pythia-14m", "1e-3", "30")
examples = str(Path(__file__).resolve().parents[2] / "examples")
with tempfile.TemporaryDirectory() as folder:
    script = PLAIN.format(examples=examples, base=base, out=f"{folder}/plain", lr=lr, epochs=epochs)
    plain = seconds(sys.executable, "-c", script)
    ours = seconds("lacuna", "forget", "--model=tuned", "--base", base, *DATA, f"--out={folder}/o")
    print(
        f"plain script {plain:.0f} s, lacuna forget {ours:.0f} s: {ours / plain:.2f} times",
        flush=True,
    )
    seconds("lacuna", "audit", "--before=tuned", f"--model={folder}/plain", *DATA)
