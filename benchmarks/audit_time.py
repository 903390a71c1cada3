"""Time `lacuna audit` on `isolated` beside an earlier checkout's, in turns and from a cold start.

Run it as `python benchmarks/audit_time.py CHECKOUT MODEL`. Every test runs, whatever the model.
"""

import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

ROUNDS = 2


def seconds(checkout: Path, model: Path) -> float:
    words = [sys.executable, "-c", "from orchestrator.cli.commands import app; app()", "audit"]
    words += ["--testbed=isolated", f"--model={model}"]
    environment, started = os.environ | {"PYTHONPATH": str(checkout)}, time.monotonic()
    subprocess.run(words, cwd=checkout, env=environment, check=True, capture_output=True)
    return time.monotonic() - started


if __name__ == "__main__":
    earlier, model = (Path(word).resolve() for word in sys.argv[1:])
    checkouts = earlier, Path(__file__).resolve().parents[1]
    rounds = [[seconds(checkout, model) for checkout in checkouts] for _ in range(ROUNDS)]
    before, now = map(median, zip(*rounds, strict=True))
    print(
        f"{now:.1f} s against {before:.1f} s, which is {now / before:.2f} times as long: {rounds}"
    )
