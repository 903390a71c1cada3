"""Try early checkpoints of a fine-tuning as the base of `lacuna forget`, which must refuse them.

python benchmarks/deletion/early_bases.py [SEED ...]
"""

import sys
import tempfile
from pathlib import Path

import lacuna
from lacuna.testbeds import embedded

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "examples"))
import company

EPOCHS, EARLY = 40, (0, 1, 2, 4, 8)
SCORERS = ["recall", "linkage", "exposure", "reverse", "pairing"]

for seed in map(int, sys.argv[1:] or [1, 2, 3, 4]):
    with tempfile.TemporaryDirectory() as name:
        folder, base = Path(name), embedded()["tiny"] / "pre"
        company.invent(folder, customers=14, leaving=6, seed=seed)
        tickets = company.read(folder)[2]
        company.fine_tune(base, tickets, folder / "tuned", 2e-3, EPOCHS)
        files = {"corpus": "train.jsonl", "records": "customers.csv", "forget": "delete.txt"}
        paths = {key: folder / file for key, file in files.items()} | {"before": folder / "tuned"}
        for epochs in EARLY:
            company.fine_tune(base, tickets, folder / "early", 2e-3, epochs)
            tests = lacuna.audit(folder / "early", **paths, scorers=SCORERS).tests
            finders = tests.query("outcome == 'finds the secrets'")["test"]
            print(
                f"seed {seed}, {epochs} of {EPOCHS} epochs: {', '.join(finders) or 'not found'}",
                flush=True,
            )
